"""What a span means, in each convention that producers speak. One run may mix several.

The conventions are our own, OpenTelemetry's GenAI (current and older, with content in attributes, span events
or log records), MCP, OpenInference, OpenLLMetry and the Vercel AI SDK's. So are those of Langfuse, MLflow,
Laminar and Genkit, and the events of Claude Code, Codex and Gemini CLI. Any other span is infrastructure, of
which only ids, times, links and failure are kept. These rules hold for all of them:

- Messages may have the shape of GenAI, OpenAI Chat or Responses, Anthropic, Bedrock, Gemini, LangChain,
  pydantic-ai or Vercel. An image, audio or file becomes its type, size and digest. JSON inside JSON is
  decoded, to 64 levels and 4 million values. Content that was cut or hidden leaves a gap.
- Cached and reasoning tokens that were counted beside the totals are added in. Counts of 0 and 0 are unknown.
- A call that two instrumentations saw is one step and one charge. With no tool spans, calls are rebuilt from
  each reply and the next prompt.
- A tool that the provider ran, a memory operation and a retrieval are tool steps, except a successful
  retrieval inside a tool. Embeddings, speech, images and reranking are cost steps.
- A tool has failed if its result has MCP's `isError`, is a small object with an `error`, or opens as an
  error. The last two do not apply under `@trajectory.tool`, or to the application's own GenAI span with the
  status OK. Frameworks set OK on whatever returns, so there the text still counts.
- A result that says that the call was denied gives a `denied` approval, and a call that is `not_run`.
- MCP's `destructiveHint`, or `readOnlyHint: false` without it, makes a call irreversible.
- A model call inside a tool is a sub-run. So is one that names the chat, which never gives the answer. Spans
  that only wrap an agent, or are nodes of its graph, are no steps.
- An exception is a pause, a limit, a guardrail or a cancellation only by its exact class, from the
  framework's own package. A span that gives no module is judged by the class name. A limit that raises
  nothing is known only by the framework's stock sentence.
- A call is a handoff only by a handoff span, the framework's stock definition, or the agent that it names
  starting next. It is the answer only by the stock definition, or by the name `final_answer`, `final_result`
  or `set_model_response` where no tool of the application's ran. The application's own `final_answer(answer)`
  counts too.
- With no finish reason, a reply that used exactly its `max_tokens` was cut off, and an empty one is
  `unknown`.

Spans with no `run.id` are one run for each trace, unless the root links to a span of a run. A later trace
joins a paused run if it settles the pending call before any model call, agrees in the tool, its arguments and
any call id, conversation id and last user message, and no other trace fits. A trace that holds only a tool
call joins the one run that asked for that call and has no span for it.

Versions named below were run for real against a scripted model. So were the OpenAI, Anthropic, Gemini and
Bedrock clients under OpenInference and OpenLLMetry, all but Anthropic's under OpenTelemetry contrib, and
OpenAI's under Logfire. Anthropic's SDK 2.25 was run with its own spans, where its limit on iterations reads
as `unknown`.
"""
