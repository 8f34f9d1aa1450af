SELECT seq, key, parent, retries, completed, caller FROM winddown_unblocks ORDER BY seq LIMIT 1
