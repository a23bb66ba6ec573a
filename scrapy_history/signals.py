"""Scrapy signals, sent once a run has settled; see docs/alerts.md.

The item signals have the arguments `change`, `values`, `dataset` and `spider`; `run_settled` has `run` and
`spider`.
"""

item_new = object()
item_changed = object()
item_removed = object()
item_reappeared = object()
change_retracted = object()
run_settled = object()
