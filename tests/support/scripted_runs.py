"""The trajectory builder, for tests of functions of a trajectory. It needs no spans and no store:

    run = Script("Where is A-17?").call("lookup", {"id": "A-17"}, "shipped").answer("It has shipped.")

Ready-made trajectories are in `sample_trajectories`.
"""

import itertools
from datetime import UTC, datetime, timedelta

from otel_trajectory.model import trajectory as model

START = datetime(2027, 3, 1, 9, tzinfo=UTC)  # a Monday
_ids = itertools.count(1)


def at(seconds):
    return START + timedelta(seconds=seconds)


def during(start, end):
    """A step's times, in seconds after `START`."""
    return {"started_at": at(start), "ended_at": at(end)}


class Script:
    """Each method adds steps and returns the script, until `answer` or `stop` returns the trajectory.

    A step takes a second unless given `seconds`. Other keywords set its fields, such as `id`.
    """

    def __init__(self, task="Help me.", *, tools=(), agent=None, run_id="run", **goal):
        tools = [model.Tool(name=name) for name in tools]
        self.run = model.Trajectory(
            run_id=run_id, agent=agent, started_at=START, goal=model.Goal(task=task, tools=tools, **goal)
        )
        self.now = START
        self._attempts = [model.Attempt(number=1, started_at=START)]

    def add(self, kind, /, *, seconds=1, **fields):
        """A step of any class."""
        started, self.now = self.now, self.now + timedelta(seconds=seconds)
        place = {"attempt": len(self._attempts), "started_at": started, "ended_at": self.now}
        self.run.steps.append(kind(**{"id": f"s{next(_ids)}"} | place | fields))
        return self

    def wait(self, **duration):
        self.now += timedelta(**duration)
        return self

    def say(self, message=None, **fields):
        """A model call."""
        usage = model.Usage(input_tokens=90, output_tokens=10, cost_usd=0.01)
        return self.add(model.ModelStep, message=message, **{"model": "large", "usage": usage} | fields)

    def user(self, message):
        return self.add(model.UserStep, message=message)

    def call(self, name, arguments=None, result="ok", *, beside=False, **details):
        """A model call that asks for a tool, and the tool call. `beside` joins the last request instead."""
        if not beside:
            self.say()
        asker = next(step for step in reversed(self.run.steps) if step.kind == "model")
        return self.tool(name, arguments, result, requested_by=asker.id, **details)

    def tool(self, name, arguments=None, result="ok", *, error=None, status=None, **details):
        """A tool call alone. `error` is a message or an `Error`."""
        of_action = {key: details.pop(key) for key in ("irreversible", "call_id") if key in details}
        of_data = {key: details.pop(key) for key in ("as_of", "max_age_seconds") if key in details}
        status = status or ("failed" if error else "ok")
        observation = model.Observation(content=result, **of_data) if status == "ok" else None
        return self.add(
            model.ToolStep,
            action=model.Action(name=name, arguments=arguments or {}, **of_action),
            status=status,
            error=model.Error(message=error) if isinstance(error, str) else error,
            **{"observation": observation} | details,
        )

    def act(self, name, arguments=None, result="ok", **details):
        """A `call` of an irreversible tool."""
        return self.call(name, arguments, result, irreversible=True, **details)

    def delegate(self, subrun, **fields):
        failed = subrun.termination is not None and subrun.termination.reason == "error"
        return self.add(model.DelegationStep, run=subrun, **{"status": "failed" if failed else "ok"} | fields)

    def approval(self, name, decision, **fields):
        return self.add(model.ApprovalStep, name=name, decision=decision, **fields)

    def policy(self, name, allowed):
        return self.add(model.DecisionStep, kind="policy", name=name, allowed=allowed)

    def cache_hit(self, name, content=None, **age):
        return self.add(model.CacheHitStep, name=name, observation=model.Observation(content=content, **age))

    def resume(self, reason="error", cause="abandoned", message=None):
        """End this attempt, and begin another an hour later."""
        self._close_attempt(model.Termination(reason=reason, cause=cause, message=message))
        self.wait(hours=1)
        self._attempts.append(model.Attempt(number=len(self._attempts) + 1, started_at=self.now))
        return self

    def answer(self, text):
        """The finished trajectory."""
        self.say(text)
        return self.stop("goal_achieved", answer=text)

    def stop(self, reason, cause=None, message=None, **fields):
        """The finished trajectory with these `fields`, or with no reason one that is still going."""
        run = self.run
        run.termination = reason and model.Termination(reason=reason, cause=cause, message=message)
        self._close_attempt(run.termination)
        run.attempts, run.ended_at = self._attempts, reason and self.now
        run.working_seconds = sum((a.ended_at - a.started_at).total_seconds() for a in run.attempts)
        usages = [step.usage for step in run.walk() if step.kind == "model"]
        totals = ("input_tokens", "output_tokens", "cost_usd")
        run.usage = model.Usage(
            **{name: sum(getattr(usage, name) or 0 for usage in usages) for name in totals},
            cost_partial=any(usage.cost_usd is None for usage in usages),
        )
        for name, value in fields.items():
            setattr(run, name, value)
        return run

    def _close_attempt(self, termination):
        self._attempts[-1].ended_at, self._attempts[-1].termination = self.now, termination


def numbers(run, verdict):
    """The numbers, as `show` prints them, of the steps that a verdict cites."""
    by_id = {step.id: number for number, step in run.numbered()}
    return [by_id[step_id] for step_id in verdict.steps]
