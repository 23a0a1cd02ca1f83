"""What an open attempt has spent: its meter, and what it takes over from the run's earlier attempts."""

from __future__ import annotations

from collections.abc import Callable

from otel_trajectory import semconv
from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.folding.meter import Account, Spent, UsageMeter
from otel_trajectory.folding.prices import are_prices_loaded, load_prices
from otel_trajectory.folding.running_totals import CAUTIOUS_PRICE
from otel_trajectory.host.generator_context import running_loop
from otel_trajectory.host.native_threads import Promise, RLock
from otel_trajectory.model.record import Budget
from otel_trajectory.recording.propagation import UNMETERED, CarriedAccount, RunPlacement
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.runtime.waiting import WaitSteps, in_background

UNKNOWN_PRICE = (
    f"otel-trajectory has no price for a model, so a budget of cost counts ${CAUTIOUS_PRICE.input:g} for a "
    f"million tokens in and ${CAUTIOUS_PRICE.output:g} out. Give the true price in OTEL_TRAJECTORY_PRICES."
)


class Spending:
    """The spend of one attempt or sub-run. `parent` is that of the run around it in this process."""

    def __init__(
        self, recorder: Recorder, placement: RunPlacement, budget: Budget | None, parent: Spending | None
    ) -> None:
        self._recorder, self._placement, self._parent = recorder, placement, parent
        self.meter: UsageMeter = UsageMeter(
            budget, recorder.settings.prices, parent.meter if parent else None
        )
        self.knows_prior = not placement.may_have_prior_attempts
        self.last_span: tuple[str, str] | None = None
        """The trace and span ids of the attempt before this one, once the store has told them."""
        self._prior: Promise[Callable[[], Account] | None] | None = None
        self._prior_lock = RLock()

    def begin(self, *, is_wanted: bool) -> WaitSteps:
        """Find out what earlier attempts spent. The meter then counts only if `is_wanted` or for a budget."""
        meter, account = self.meter, self._placement.account
        is_wanted |= meter.budget is not None or (meter.parent is not None and meter.parent.is_counting)
        if isinstance(account, Account):
            self._carry_over(account)
        elif not self.knows_prior and (is_wanted or account != UNMETERED):
            yield from self._look_up_prior_attempts()
        # A store that is slow to answer may yet tell of a budget.
        has_no_budget = meter.budget is None and (self.knows_prior or account == UNMETERED)
        meter.is_counting = is_wanted or not has_no_budget

    def load_prices(self) -> WaitSteps:
        """Keep the loading of the price list off an event loop."""
        if self._wants_prices and running_loop() is not None and not are_prices_loaded():
            yield in_background(load_prices)

    def exhaustion(self) -> BudgetExhausted | None:
        """The error to raise if this run, or one that it is part of, has reached a limit."""
        if not self.meter.is_counting:
            return None
        with self._updated_meters():
            lineage = self.meter.lineage()
            exhausted = next(filter(None, (meter.exhaustion() for meter in lineage)), None)
        if any(meter.limits_cost and meter.has_unknown_price for meter in lineage):
            self._recorder.warn_once(UNKNOWN_PRICE)
        return exhausted

    def account(self) -> CarriedAccount:
        """What a carrier can tell the next attempt."""
        if semconv.SUBRUN_ID in self._placement.ids:
            return None
        if not self.meter.is_counting:
            return UNMETERED
        with self._updated_meters():
            return Account(self.meter.spent(priced=True), self.meter.budget) if self.knows_prior else None

    def total(self) -> Spent:
        """What was spent in the end, which the recorder remembers for a later attempt's budget."""
        self._count_prior_attempts()
        meter, ids = self.meter, self._placement.ids
        with self._recorder.queue.meter_lock:
            spent = meter.spent(priced=self._wants_prices or are_prices_loaded())
        if meter.budget is not None and semconv.SUBRUN_ID not in ids:
            self._recorder.remember_account(ids[semconv.RUN_ID], Account(spent, meter.budget))
        return spent

    @property
    def _wants_prices(self) -> bool:
        """The price list is slow to load, and a local store prices its runs when they are read."""
        return self.meter.limits_cost or bool(self._recorder.settings.exporters) or self._recorder.is_remote

    def _updated_meters(self) -> RLock:
        """Count all that has ended, and return the lock under which to read the meters."""
        top = self
        while top._parent is not None:
            top = top._parent
        top._count_prior_attempts()
        self._recorder.queue.read_now()
        return self._recorder.queue.meter_lock

    def _look_up_prior_attempts(self) -> WaitSteps:
        run_id, writer = self._placement.ids[semconv.RUN_ID], self._recorder.queue.writer
        if writer is not None and not writer.is_stalled:
            asked, self._prior = writer.ask(lambda destination: destination.read_account(run_id))
            yield asked
        if self._prior is not None and self._prior.done() and self._prior.result() is not None:
            if running_loop() is None:
                self._count_prior_attempts()
            else:
                yield in_background(self._count_prior_attempts)
        elif (remembered := self._recorder.accounts.get(run_id)) is not None:
            self._prior = None
            self._carry_over(remembered)
            self.knows_prior = False  # other processes may have had attempts too

    def _count_prior_attempts(self) -> None:
        """Take in what the store said of earlier attempts, if it has answered."""
        with self._prior_lock:
            if self._prior is None or not self._prior.done():
                return
            count, self._prior = self._prior.result(), None
            if count is not None:
                self._carry_over(account := count())
                self.last_span = account.last_span

    def _carry_over(self, account: Account) -> None:
        with self._recorder.queue.meter_lock:
            self.meter.budget = self.meter.budget or account.budget
            self.meter.carry_over(account.spent)
            self.knows_prior = True
