"""The hooks through which a replay reaches frameworks and HTTP clients. They do nothing outside a replay."""
