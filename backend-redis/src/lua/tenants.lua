-- ARGV: queue, the name to start from, and a limit. Returns for each listed tenant its name; its weight, pause,
-- hold, concurrency, and its rate's jobs and period; and how many of its jobs are unfinished and running.
-- With no limit it returns the tenant of that name, listed or not, and counts no jobs.
local limit, subjects = ARGV[3], {}
---@type any[]
local rows = limit and call('ZRANGE', 'tenants:' .. ARGV[1], '[' .. ARGV[2], '+', 'BYLEX', 'LIMIT', 0, limit)
  or { ARGV[2] }
-- The jobs with no tenant are listed only for their settings. Those that run are what named tenants leave over.
local plain = limit and ARGV[2] == '' and running_in(ARGV[1]) - tenants.running(ARGV[1]) or 0
if plain > 0 and rows[1] ~= '' then table.insert(rows, 1, '') end
for n, name in ipairs(rows) do subjects[n] = ARGV[1] .. '\t' .. name end
preload_settings(subjects)
local unfinished, running = limit and fetch('unfinished', subjects) or {}, limit and fetch('running', subjects) or {}
for n, subject in ipairs(subjects) do
  local set = settings(subject)
  rows[n] = {
    rows[n], set.weight or 1, set.paused or 0, set.held and set.held > now and set.held or false,
    set.concurrency or false, set.jobs or false, set.period or false, read_count(unfinished[n]), read_count(running[n]),
  }
end
if plain > 0 then rows[1][9] = plain end
return rows
