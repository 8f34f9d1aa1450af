UPDATE winddown_jobs SET caller = (SELECT caller FROM winddown_children WHERE child = ?1) WHERE id = ?1
