from support.scripted.watcher import orders_in_place_of_archive  # noqa: F401
