-- The runs that ended in each recent minute.
CREATE TABLE {schema}.throughput (
    minute bigint,
    queue text COLLATE "C",
    completed bigint NOT NULL,
    failed bigint NOT NULL,
    interrupted bigint NOT NULL,
    PRIMARY KEY (minute, queue)
) WITH (vacuum_truncate = off);
