SELECT 1 FROM winddown_messages INDEXED BY winddown_sent WHERE job = ?1 AND name = ?2 AND key = ?3
