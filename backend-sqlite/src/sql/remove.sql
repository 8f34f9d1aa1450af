DELETE FROM winddown_jobs WHERE seq BETWEEN ?1 AND ?2
