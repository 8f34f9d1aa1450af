-- The rules that a check applies to each member of a key: mostly, that it has a right to be there.

-- What is left of the walk, of which the last comes first. A rule may add to it.
---@type Task[]
local tasks = {}

-- By field of `counts`: how many such jobs this script has seen, one of them, and the field's value if
-- this script read it before the tallying.
---@type table<string, [string, integer, string, string]>
local tallies = {}

---@param field string
---@param id string
local function tally(field, id)
  local row = tallies[field] or { field, 0, '', '' }
  tallies[field], row[2], row[3] = row, row[2] + 1, id
end

-- Reports a member that must go.
---@param id string|false
---@param problem string
---@param command WriteCommand
---@param name string
---@param member string
local function stray(id, problem, command, name, member)
  report(id, problem, function() apply(command, name, { member }) end)
end

-- Each has the command that scans the key, and a function that gets a member, its value and the task.
---@type table<string, Rule>
local rules = {}

---@param worker string
---@param _ string
---@param task Task
---@return nil
local function check_worker(worker, _, task)
  local is_live = task.name == 'leases'
  if not string.find(worker, '^%x+%-%x+%-%x+%-%x+%-%x+$') or #worker ~= 36 then
    return stray(false, 'the id of a worker is damaged', is_live and 'ZREM' or 'SREM', task.name, worker)
  end
  local fields = fetch('worker:' .. worker, { 'number', 'lease', 'name', 'queues', 'kinds', 'details' })
  local has_texts = fields[3] and fields[4] and fields[5] and fields[6]
  if is_live and not (whole(fields[1], 0) and whole(fields[2], 0) and has_texts) then
    report(false, 'the record of worker ' .. worker .. ' is damaged', function()
      mark_stopping(worker)
      mark_gone(worker)
    end)
  end
  tasks[#tasks + 1] = { rule = 'held', name = 'held:' .. worker, subject = worker }
end
rules.leases, rules.gone = { 'ZSCAN', check_worker }, { 'SSCAN', check_worker }

rules.held = { 'HSCAN', function(id, hold, task)
  local job = find(id)
  if job and locate(job) == 'running' then return end
  report(id, 'a worker holds it, but it is missing, damaged or not running', function()
    drop_hold(task.subject, id, hold)
  end)
end }

rules.queues = { 'HSCAN', function(queue, packed)
  if read_settings(packed) then return end
  stray(false, 'the settings of queue ' .. queue .. ' cannot be read', 'HDEL', 'queues', queue)
end }

rules.counts = { 'HSCAN', function(field)
  if sub(field, 1, 1) ~= 'o' then return end
  local queue = sub(field, 2)
  tasks[#tasks + 1] = { rule = 'lanes', name = 'lanes:' .. queue, subject = queue }
  tasks[#tasks + 1] = { rule = 'queued', name = 'scheduled:' .. queue, subject = queue }
end }

rules.tallies = { 'HSCAN', function(field, value)
  tallies[field] = { field, 0, '', value }
end }

rules.lanes = { 'SSCAN', function(lane, _, task)
  local name = lane_name(task.subject, lane)
  if call('EXISTS', name) == 0 then
    return stray(false, 'queue ' .. task.subject .. ' lists a kind that has no job', 'SREM', task.name, lane)
  end
  tasks[#tasks + 1] = { rule = 'queued', name = name, subject = task.subject, lane = lane }
end }

-- For a lane, and for `scheduled`, whose members end with their lanes.
rules.queued = { 'ZSCAN', function(member, _, task)
  local id, queue, lane = sub(member, 9, 24), task.subject, task.lane or sub(member, 25)
  local job, kind = find(id), string.match(lane, '^[^\t]*')
  local fits = job and job.stage == 'o' and job.queue == queue and (lane == job.kind or lane == job.kind .. SUSPECT)
  if job and fits and member == job.rank .. id .. (task.lane and '' or lane) then return end
  report(id, 'queue ' .. queue .. ' has it, but it is missing, damaged or elsewhere', function()
    apply('ZREM', task.name, { member })
    close_if_empty(queue, lane)
    set_aside(id, queue, kind)
  end)
end }

rules.keyed = { 'HSCAN', function(id)
  local job = find(id)
  if job and job.key then check_keyed(job) end
end, preload }

-- The ids of the page of `jobs` that is being looked at, and the workers of those that are held.
---@type string[], table<string, string>?
local page_ids, holders = {}, nil

---@param id string
---@return boolean
local function is_held(id)
  holders = holders or workers_of(page_ids)
  return holders[id] ~= nil
end

rules.jobs = { 'HSCAN', function(id)
  local job = find(id)
  effort = effort - 1
  if job then check_job(job, is_held) else stray(false, 'the id of a job is damaged', 'HDEL', 'jobs', id) end
end, function(ids)
  page_ids, holders = ids, nil
  preload(ids)
end }

-- For the hashes whose fields begin with a job's id.
rules.texts = { 'HSCAN', function(field, _, task)
  local id = sub(field, 1, 16)
  if #id == 16 and call('HEXISTS', 'jobs', id) == 1 then return end
  report(id, 'it is not stored, but has a field in ' .. task.name, function() discard(task.name, field) end)
end }

rules.index = { 'ZSCAN', function(member)
  local id = sub(member, -16)
  local job = find(id)
  if job and (member == job.stage .. id or job.key and member == key_prefix(job.key) .. id) then return end
  stray(id, 'the index has it where it does not belong', 'ZREM', 'index', member)
end }

rules.expiry = { 'ZSCAN', function(id)
  local job = find(id)
  if job and FINAL[job.stage] then return end
  stray(id, 'it is to be pruned, but is missing or has not ended', 'ZREM', 'expiry', id)
end, preload }

rules.unique = { 'HSCAN', function(unique, hold)
  local id = sub(hold, 1, 16)
  if #hold == 22 then
    if call('ZSCORE', 'windows', unique) then return end
    return report(id, 'the window of its unique key would never be pruned', function()
      apply('ZADD', 'windows', { digits((unpack_bytes('>I6', hold, 17))), unique })
    end)
  end
  local job = #hold == 16 and find(id)
  if job and job.unique == unique and not FINAL[job.stage] then return end
  stray(id, 'it holds a unique key, but is missing or has no right to it', 'HDEL', 'unique', unique)
end }

rules.slots = { 'HSCAN', function(key)
  tasks[#tasks + 1] = { rule = 'key', name = key }
end }

---@param name string
---@return nil
local function check_schedule(name)
  local fields = fetch('schedule:' .. name, { 'timing', 'template', 'next' })
  if not fields[1] or not fields[2] then
    return report(false, 'a part of schedule ' .. name .. ' is missing', function() remove_schedule(name) end)
  end
  local next, score = next_tick(name), tonumber(call('ZSCORE', 'ticks', name))
  if next == fields[3] and tonumber(next) == score and call('ZSCORE', 'schedules', name) then return end
  report(false, 'schedule ' .. name .. ' is not listed at its next tick', function()
    set_next_tick(name, next)
    apply('ZADD', 'schedules', { 0, name })
  end)
end
rules.schedules = { 'ZSCAN', check_schedule }

