SELECT present, newest, max(0, min(largest, 1000)) FROM winddown_turns
WHERE queue = ?1 AND priority = ?2
