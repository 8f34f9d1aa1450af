SELECT number, name FROM winddown_messages INDEXED BY winddown_positions WHERE job = ?1 LIMIT ?2
