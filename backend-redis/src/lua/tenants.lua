-- ARGV: queue, the name to start from, and a limit. Returns for each listed tenant its name; its weight, pause,
-- hold, concurrency, and its rate's jobs and period; and how many of its jobs are unfinished and running.
local rows, subjects = call('ZRANGE', 'tenants:' .. ARGV[1], '[' .. ARGV[2], '+', 'BYLEX', 'LIMIT', 0, ARGV[3]), {}
for n, name in ipairs(rows) do subjects[n] = ARGV[1] .. '\t' .. name end
preload_settings(subjects)
local unfinished, running = fetch('unfinished', subjects), fetch('running', subjects)
for n, subject in ipairs(subjects) do
  local set = settings(subject)
  rows[n] = {
    rows[n], set.weight or 1, set.paused or 0, set.held and set.held > now and set.held or false,
    set.concurrency or false, set.jobs or false, set.period or false, read_count(unfinished[n]), read_count(running[n]),
  }
end
return rows
