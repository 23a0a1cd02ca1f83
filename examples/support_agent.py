"""A FastAPI support agent: streamed, multi-turn, and paused for approval until another process resumes it.

pip install fastapi uvicorn openai
export OPENAI_API_KEY=...
uvicorn support_agent:app
curl -i 'localhost:8000/chats/7?message=Refund+order+A-17' -X POST    # the header Run-Id names the run
curl 'localhost:8000/approvals/RUN_ID?by=ops' -X POST
python support_agent.py                                               # the worker
otel-trajectory show RUN_ID
"""

import asyncio
import json
import sqlite3
from contextlib import closing

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

import otel_trajectory as trajectory

trajectory.install()
app, client = FastAPI(), AsyncOpenAI()

MODEL = "gpt-4o-mini"
SYSTEM = {"role": "system", "content": "Help with orders. Look an order up before you refund it."}
ORDER_ID = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


@trajectory.tool
async def lookup_order(order_id: str) -> dict:
    return {"order_id": order_id, "state": "damaged in transit", "total_usd": 42.0}


@trajectory.tool(irreversible=True)
async def refund(order_id: str) -> str:
    return f"Refunded {order_id}."


TOOLS = {"lookup_order": lookup_order, "refund": refund}
SCHEMAS = [{"type": "function", "function": {"name": name, "parameters": ORDER_ID}} for name in TOOLS]


def sql(statement, *values):
    with closing(sqlite3.connect("support.sqlite")) as database, database:
        database.executescript("""
            CREATE TABLE IF NOT EXISTS chats (id PRIMARY KEY, messages);
            CREATE TABLE IF NOT EXISTS paused (run_id PRIMARY KEY, chat_id, call_id, carrier, approved)""")
        return database.execute(statement, values).fetchall()


def load(chat_id):
    rows = sql("SELECT messages FROM chats WHERE id = ?", chat_id)
    return json.loads(rows[0][0]) if rows else [SYSTEM]


async def agent(chat_id, messages, approved=False):
    """Yield the reply's text, until there is an answer or a refund needs a person."""
    run = trajectory.current_run()
    while messages[-1]["role"] != "assistant" or messages[-1].get("tool_calls"):
        run.check_budget()
        if not messages[-1].get("tool_calls"):
            async for text in ask_model(messages):
                yield text
            continue
        (call,) = messages[-1]["tool_calls"]
        name = call["function"]["name"]
        if name == "refund" and not approved:
            run.approval(name, "requested", call_id=call["id"])
            carrier = json.dumps(run.pause("A refund needs a person"))
            sql("REPLACE INTO paused VALUES (?, ?, ?, ?, 0)", run.run_id, chat_id, call["id"], carrier)
            yield "I have asked a colleague to approve the refund."
            break
        result, approved = await TOOLS[name](**json.loads(call["function"]["arguments"])), False
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    else:
        run.finish(messages[-1]["content"])
    sql("REPLACE INTO chats VALUES (?, ?)", chat_id, json.dumps(messages))


async def ask_model(messages):
    options = {"tools": SCHEMAS, "parallel_tool_calls": False, "stream_options": {"include_usage": True}}
    with trajectory.model_call(MODEL, provider="openai", messages=messages) as call:
        async with client.chat.completions.stream(model=MODEL, messages=messages, **options) as stream:
            async for event in stream:
                if event.type == "content.delta":
                    yield event.delta
            completion = await stream.get_final_completion()
        reply, usage = completion.choices[0].message.model_dump(exclude_none=True), completion.usage
        call.record(reply, input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
    messages.append(reply)


@app.post("/chats/{chat_id}")
async def chat(chat_id: str, message: str):
    if sql("SELECT 1 FROM paused WHERE chat_id = ?", chat_id):
        raise HTTPException(409, "This chat is waiting for an approval.")
    history = load(chat_id)
    run = trajectory.run(
        message,
        agent="support",
        conversation_id=chat_id,
        history=history,
        tools=TOOLS.values(),
        budget=trajectory.Budget(steps=20),
    )
    reply = agent(chat_id, [*history, {"role": "user", "content": message}])
    return StreamingResponse(run.stream(reply), headers={"Run-Id": run.run_id})


@app.post("/approvals/{run_id}")
async def approve(run_id: str, by: str):
    """Put your own sign-in in front of this."""
    rows = sql("UPDATE paused SET approved = 1 WHERE run_id = ? AND NOT approved RETURNING call_id", run_id)
    if not rows:
        raise HTTPException(404, "That run is not waiting for an approval.")
    async with trajectory.attach(run_id) as run:
        run.approval("refund", "granted", by=by, call_id=rows[0][0])


async def work():
    for chat_id, carrier in sql("DELETE FROM paused WHERE approved RETURNING chat_id, carrier"):
        async with trajectory.run(resume=json.loads(carrier)):
            print("".join([text async for text in agent(chat_id, load(chat_id), approved=True)]))


if __name__ == "__main__":
    asyncio.run(work())
