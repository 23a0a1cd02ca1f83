"""The token that stands in for a redacted value: `[kind:key id:digest]`."""

import re

PSEUDONYM = re.compile(r"\[(?P<kind>[a-z][a-z0-9_]{0,31}):(?P<key_id>[0-9a-f]{4}):(?P<digest>[0-9a-f]{12})\]")
