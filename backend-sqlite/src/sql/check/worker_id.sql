SELECT id, NULL, length(id) <> 16 FROM winddown_workers WHERE id >= coalesce(?1, '') ORDER BY id
