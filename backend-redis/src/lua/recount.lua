-- Ends a check, by comparing `counts` with what the walk tallied. ARGV: the two of findings.lua; and for each
-- of some fields its name, its tally, the id of one job in that, and its value before the tallying, which
-- is empty if it had none. Returns the findings.
--
-- Jobs move while they are tallied, so a tally holds only for a field that has stood still meanwhile.
-- Open jobs need none, since queues and workers say how many there are.

-- The most running jobs to read.
local RUNNING = 20000

-- How many jobs of each queue are running, unless there are too many.
---@return table<string, integer>|false
local function count_running()
  local running, total = {}, 0
  for _, worker in ipairs(places.all_workers()) do
    total = total + call('HLEN', 'held:' .. worker)
    if total > RUNNING then return false end
    for _, record in ipairs(fetch('jobs', call('HKEYS', 'held:' .. worker))) do
      local readable, _, _, _, _, _, queue = parts_of(record)
      if readable then running[queue] = (running[queue] or 0) + 1 end
    end
  end
  return running
end

return atomically(function()
  ---@type table<string, integer>|false|nil
  local running
  for at = 3, #ARGV, 4 do
    local field, witness = ARGV[at], find(ARGV[at + 2])
    local stage, queue, value = sub(field, 1, 1), sub(field, 2), fetch_for_update('counts', { field })[1]
    local counted = read_count(value)
    ---@type number?
    local jobs = tonumber(ARGV[at + 1])
    if stage == 'o' and running == nil then running = count_running() end
    if stage == 'o' and running then
      jobs = not_running(queue) + (running[queue] or 0)
    elseif not value then
      -- It may have come and gone.
      jobs = witness and witness.stage == stage and witness.queue == queue and jobs or nil
    elseif value ~= ARGV[at + 3] then
      jobs = nil
    end
    if jobs and (jobs ~= counted or value and counted == 0) then
      local problem = 'queue %s counts %d %s jobs, and has %d'
      report(false, string.format(problem, queue, counted, STATES[stage] or 'open', jobs), function()
        write_counts('counts', { field }, { jobs })
      end)
    end
  end
  return findings
end)
