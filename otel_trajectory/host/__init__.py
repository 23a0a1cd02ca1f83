"""Every patch of the OpenTelemetry SDK and of the host process, and every use of their private parts.

These modules take callbacks, and know nothing of runs. None touches a provider that was not joined, or a
sampler or an id generator that providers may share. `install` makes these changes:

- If no provider is set, the API's guard on setting one is replaced, so that the application still can.
- The joined provider's tracers get a wrapper around their sampler, so that runs stay whole, and an unseeded
  id generator, so that a program that seeds `random` does not repeat span ids.
- Its other processors get GenAI spans as redacted copies. The SDK's hooks cannot change a span's events, so
  the call that hands on an ended span is wrapped. Our log processor moves to the front of its list.
- `logging.Logger.makeRecord` is wrapped, to add `run.id`.
- `Thread.start`, the executors' `submit` and the methods of `multiprocessing`'s pools are wrapped, and gevent
  gets a spawn callback, so that a run follows its work. Outside a run they change nothing. If the process has
  not imported `multiprocessing`, its pools are wrapped by the first run.

Others come when they are needed:

- Fork hooks, on import, give a child its own writer, ids, locks and database connections.
- An exit hook, with the first span, ends open runs and stores what is left. It goes on delivering the spool
  until the store has been silent for 5 seconds, and for 30 at most.
- The first `inject` wraps `subprocess.Popen`, to add upper-case names to an `env` that has `traceparent`.
- While a run is open on the main thread, a SIGTERM handler ends open runs as `interrupted` and lets the
  process die. A handler of the application's is wrapped and still called. A run then reads as `interrupted`
  unless it ends by itself or goes on for 5 more minutes.
"""
