SELECT dependant, dependant, NOT EXISTS (
           SELECT 1 FROM winddown_jobs WHERE id = dependant AND state IN ('failed', 'cancelled')
       )
FROM winddown_pins
WHERE dependant >= coalesce(?1, '')
ORDER BY dependant
