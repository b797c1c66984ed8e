"""Decides which of the shortlisted candidates are worth running, and in which order.

1. A *quick lesson* takes little of the time left, and has a high value of information for its seconds.
2. A *worthy* candidate promises a gain of its own, or information. These go by the look-ahead's value.
3. A *long shot* promises next to nothing, but is nearly sure to end in time and stands in no other work's way.

Gains are falls in the log error, as in `lookahead.py`.
"""

import math

import numpy as np

from cnntune.worker.search.policy import Situation
from cnntune.worker.search.pretrained.candidates import Candidate, Tried
from cnntune.worker.search.pretrained.lookahead import Lookahead

_WORTHY_GAIN = 0.002
"""The least gain of a worthy candidate: a fifth of a per cent fewer mistakes."""
_LONG_SHOT_GAIN = 1e-5
_CLEAR_LEAD = 0.07
"""About as much as the validation split can tell."""
_LESSON_RATE = 1.0
"""A lesson goes first if, at its gain per second, all of the time left would gain this much."""

# Chances of ending in time. Lower ones use more of the budget, and have more trials cut off.
_LIKELY = 0.6
_NEARLY_SURE = 0.9

# Shares of the time left.
_QUICK_SHARE = 0.1
"""A quick lesson takes less than this, and work that only fills a free worker's time takes more."""
_LONG_SHOT_SHARE = 0.15
"""The most that a long shot may take of the last free worker's time."""
_SHORT_TUNING_SHARE = 0.3
"""A fine-tuning that takes less is worth waiting for."""
_FROZEN_SHARE = 0.2
"""The most that a stronger frozen model may take, ahead of any fine-tuning."""


def worth_running(
    shortlist: list[Candidate], incumbents: list[Candidate], lookahead: Lookahead, situation: Situation, tried: Tried
) -> list[Candidate]:
    """The candidates that should run, best first."""
    if not shortlist:
        return []
    appraisal = lookahead.appraise(shortlist, incumbents)
    seconds = lookahead.seconds_to_score(shortlist)
    seconds_left = lookahead.time_left.seconds
    pending = sum(trial.state.pending for trial in situation.trials)

    # A pending result may call for other work, and a worker should then be free for that.
    blocks_nothing = not pending or situation.workers - pending > 1
    is_timely = appraisal.chance > _LIKELY
    if not blocks_nothing:
        is_timely &= seconds <= _longest_commitment(tried, lookahead)
    is_worthy = is_timely & (np.maximum(appraisal.own_gain, appraisal.information) > _WORTHY_GAIN)
    gain_in_time = appraisal.own_gain * appraisal.chance
    if situation.trials_left == 1:
        # What the last trial teaches is of no use, so only its own gain counts.
        return [shortlist[place] for place in np.lexsort([-gain_in_time, ~is_worthy])]

    # Looking two steps ahead undervalues information, which also serves every step after those.
    is_quick = seconds < _QUICK_SHARE * seconds_left
    teaches_much = appraisal.information > _LESSON_RATE * seconds / seconds_left + _WORTHY_GAIN
    is_quick_lesson = is_timely & is_quick & teaches_much

    # Yet another head on the same features would only crowd the leaderboard.
    is_new_work = np.array([not each.is_solved or any(lookahead.durations.uncached(each)) for each in shortlist])
    # While several trials keep the search open, a free worker's time costs nothing. Quick trials would flood it.
    is_filler = (pending > 1) & (seconds > _QUICK_SHARE * seconds_left)
    is_long_shot = is_timely & (appraisal.chance > _NEARLY_SURE) & is_new_work
    is_long_shot &= (gain_in_time > _LONG_SHOT_GAIN) | is_filler
    if not blocks_nothing:
        is_long_shot &= seconds < _LONG_SHOT_SHARE * seconds_left

    tier = np.select([is_quick_lesson, is_worthy], [0, 1], default=2)
    worth = np.select([is_quick_lesson, is_worthy], [appraisal.information / seconds, appraisal.value], gain_in_time)
    best_first = np.lexsort([-worth, tier])
    if situation.seconds_left is None:
        # A budget of trials alone is used up, however little is expected of them.
        return [shortlist[place] for place in best_first]
    return [shortlist[place] for place in best_first if is_worthy[place] or is_long_shot[place]]


def stronger_frozen_models(
    shortlist: list[Candidate], incumbents: list[Candidate], lookahead: Lookahead
) -> list[Candidate]:
    """The solved heads that are expected to be clearly better than any so far, and can be afforded. Best first.

    Within a device's limits these run before any fine-tuning. What fine-tuning is expected to gain depends on the best
    solved head's error, so beside a weak one the look-ahead would spend the whole budget on tuning small backbones.
    """
    solved = [each for each in shortlist if each.is_solved]
    known = [each for each in incumbents if each.is_solved]
    if not solved or not known:
        return []
    lead = lookahead.utilities(solved) - lookahead.utilities(known).max()
    seconds_left = lookahead.time_left.seconds
    is_affordable = lookahead.seconds_to_score(solved) < _FROZEN_SHARE * seconds_left
    is_affordable &= lookahead.seconds_to_delivery(solved) < seconds_left
    return [solved[place] for place in np.argsort(-lead) if is_affordable[place] and lead[place] > _CLEAR_LEAD]


def _longest_commitment(tried: Tried, lookahead: Lookahead) -> float:
    """The most seconds that new work may take: those of a short pending fine-tuning, whose result may change plans."""
    tunings = [each for each, trial in tried if trial.state.pending and not each.is_solved]
    seconds = [lookahead.durations.of(each).own for each in tunings]
    short = _SHORT_TUNING_SHARE * lookahead.time_left.seconds
    return min((each for each in seconds if each < short), default=math.inf)
