"""The messages for what cannot fit in the budget at all."""

from __future__ import annotations

from headrace.core.errors import BudgetError
from headrace.core.sizes import MiB, format_size
from headrace.engine.memory.budget import Account
from headrace.engine.schedule.job import PENDING, Job


def batch_overflow(job: Job, needed: int, still_growing: bool) -> BudgetError:
    """`still_growing` says that `needed` covers only the samples that have come so far."""
    if job.work.ending is None:
        return overflow(job.account, "this sample needs", needed, "")
    rows = len(job.work.inputs) if job.repeatable else job.work.ending.batching.size
    if not still_growing:
        return overflow(job.account, f"a batch of {rows} needs", needed, ", or use a smaller batch")
    # The samples and the batch made from them exist together for a moment.
    in_place = job.columns.bytes if job.columns else 0
    arrived = sum(result is not PENDING for result in job.results)
    loose = (needed - in_place) * rows // min(arrived + 1, rows)
    estimate = in_place + (loose if in_place else 2 * loose)
    return overflow(job.account, f"a batch of {rows} needs about", estimate, ", or use a smaller batch")


def scratch_overflow(job: Job, needed: int) -> BudgetError:
    return overflow(job.account, "decoding this sample beside its batch needs", needed, "")


def reading_overflow(needed: int, most: int, limit: int) -> BudgetError:
    comfortable = -(-needed * limit // max(most, 1) // MiB) + 1
    return BudgetError(
        f"reading it needs {format_size(needed)} ({needed:,} bytes), but the budget is {format_size(limit)}, "
        f'of which reading may take {format_size(most)}. Pass memory="{comfortable}MiB" or more.',
        needed,
    )


def overflow(account: Account, what: str, needed: int, alternative: str) -> BudgetError:
    limit, ceiling = account.budget.limit, account.ceiling
    share = "" if ceiling == limit else f", of which a stream's earlier stages leave {format_size(ceiling)}"
    comfortable = -(-2 * needed * limit // max(ceiling, 1) // MiB)
    return BudgetError(
        f"{what} {format_size(needed)} ({needed:,} bytes), but the budget is {format_size(limit)}{share}. "
        f'Pass memory="{comfortable}MiB" or more{alternative}.',
        needed,
    )
