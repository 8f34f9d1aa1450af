UPDATE winddown_lanes AS l
SET turn = (SELECT present FROM winddown_turns WHERE queue = l.queue AND priority = l.priority)
WHERE seq = ?1
