SELECT seq, key_name, parent, round, completed FROM winddown_releases ORDER BY seq LIMIT 1
