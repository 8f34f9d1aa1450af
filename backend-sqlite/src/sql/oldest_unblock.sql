SELECT seq, key, parent, retries, completed FROM winddown_unblocks ORDER BY seq LIMIT 1
