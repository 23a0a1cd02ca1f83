"""The built-in checks, one to a module. Each is a function from a `CheckContext` to a `CheckResult`."""
