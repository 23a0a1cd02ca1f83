// A sub-agent in stock OpenTelemetry JS, written from docs/reference/attributes.md. Its model is scripted.
// It prints its port, and answers each POST with where the parcel is.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";

import { ROOT_CONTEXT, propagation, trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";

new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "shipping" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
}).register();
const tracer = trace.getTracer("shipping");

async function subRun(task, headers) {
  const incoming = propagation.extract(ROOT_CONTEXT, headers);
  const carried = (name) => propagation.getBaggage(incoming).getEntry(name)?.value;
  const caller = trace.getSpanContext(incoming);
  const ids = {
    "run.id": carried("run.id"),
    "trajectory.attempt.id": carried("trajectory.attempt.id"),
    "trajectory.subrun.id": randomUUID(),
  };
  const identity = {
    ...ids,
    "gen_ai.agent.name": "shipping",
    "trajectory.parent.subrun.id": carried("trajectory.subrun.id"),
    "trajectory.parent.trace_id": caller.traceId,
    "trajectory.parent.span_id": caller.spanId,
  };
  const attributes = { ...identity, "trajectory.kind": "run", "gen_ai.operation.name": "invoke_agent" };
  const run = headers["x-own-trace"]
    ? tracer.startSpan("invoke_agent shipping", { attributes, root: true, links: [{ context: caller }] })
    : tracer.startSpan("invoke_agent shipping", { attributes }, incoming);

  const begin = (name, own) =>
    tracer.startSpan(name, { attributes: { ...ids, ...own } }, trace.setSpan(ROOT_CONTEXT, run));
  const chat = async (part) => {
    const call = begin("chat gpt-4o", {
      "gen_ai.operation.name": "chat",
      "gen_ai.provider.name": "openai",
      "gen_ai.request.model": "gpt-4o",
      "gen_ai.output.messages": JSON.stringify([{ role: "assistant", parts: [part] }]),
      "gen_ai.usage.input_tokens": 200,
      "gen_ai.usage.output_tokens": 20,
    });
    await pause(5);
    call.end();
  };

  const answer = "It is in Leeds.";
  begin("start", { ...identity, "trajectory.kind": "start", "trajectory.task": task }).end();
  await chat({ type: "tool_call", id: "c1", name: "track", arguments: { order: "A-17" } });
  begin("execute_tool track", {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "track",
    "gen_ai.tool.call.id": "c1",
    "gen_ai.tool.call.arguments": JSON.stringify({ order: "A-17" }),
    "gen_ai.tool.call.result": JSON.stringify({ city: "Leeds" }),
  }).end();
  await chat({ type: "text", content: answer });
  run.setAttributes({ "trajectory.termination.reason": "goal_achieved", "trajectory.answer": answer }).end();
  return answer;
}

const server = createServer(async (request, response) => {
  response.end(await subRun(await text(request), request.headers));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
