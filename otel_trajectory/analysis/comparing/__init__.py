"""Compares two groups of runs. `analysis.diff` compares two single runs.

A comparison's `conclusion` is `worse`, `better`, `different`, `no_difference` or `too_few_runs`. A finding's
`interval` is the 95% interval of `b - a`, and its `diff` names a good run and a bad one, of the same task if
there are such. Its `metric` is one of these, and more is worse unless said otherwise:

- `failure_rate` and `failure_class` are the share of runs that failed, in all and in each class.
- `check` and `judge` are the share that it failed, of the runs on which it gave a verdict.
- `label` is the share that is bad, of the runs that have the label, or of all runs if it is only ever bad.
- `label_mean` is the mean of a numeric label. Its name says which way is worse, as in `toxicity`.
- `tool_errors` and `tool_seconds` are a run's share of failed calls and its time per call.
- `cost` and `seconds` are means per run, of fully priced runs and without waits between attempts. More is not
  worse if it is only because fewer runs fail early. `tokens` stands in where there are no prices.
- `steps` is worse only along with cost, tokens or time.
- `tool_use`, `check_warning` and `label_value` are only ever different.

An amount must differ by 5%, and a time by 10 ms too. If a judge or a label reached more of one group than of
the other, failures are counted without judges and labels, or the group that was looked at more would seem
worse.

A task that both groups did is compared only with itself, and `a` and `b` are averages over tasks with
Mantel–Haenszel weights. Tasks are not used if over 2% of a group's runs have none. A shared task that is over
a twentieth of the runs has its trials compared with each other, and the result then holds only for such
tasks. The permutation test's tail is a saddlepoint approximation, and the few values that are over three
times as large as all the rest are capped. Intervals are Newcombe's for shares and Welch's for amounts, and
are not widened for the number of tests. Half of the allowance for false discoveries goes to failures, none
goes to metrics with too few events to be found, and improvements do not lower the bar for faults.
"""
