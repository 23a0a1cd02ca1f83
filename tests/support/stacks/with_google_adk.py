from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.runners import InMemoryRunner
from google.genai import types

from support.stacks.shop import STREAM, TOOLS, prompt

runner = InMemoryRunner(Agent(name="support", model="gemini-2.5-flash", instruction=prompt(), tools=TOOLS))


async def support(task):
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="al")
    events = runner.run_async(
        user_id="al",
        session_id=session.id,
        new_message=types.UserContent(task),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE if STREAM else StreamingMode.NONE),
    )
    return "".join(part.text for part in [event async for event in events][-1].content.parts)
