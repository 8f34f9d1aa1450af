-- The rules that a check applies to each member of a key: mostly, that it has a right to be there.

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
  if job and places.locate(job) == 'running' then return end
  report(id, 'a worker holds it, but it is missing, damaged or not running', function()
    drop_hold(task.subject, id, hold)
  end)
end }

rules.queues = { 'HSCAN', function(subject, packed)
  if read_settings(packed) then return tenant_rules.listed(subject) end
  local queue, tenant = tenants.parts(subject)
  local about = queue and 'tenant ' .. tenant .. ' of queue ' .. queue or 'queue ' .. subject
  report(false, 'the settings of ' .. about .. ' cannot be read', function()
    apply('HDEL', 'queues', { subject })
    if queue then tenants.list(subject, call('HEXISTS', 'unfinished', subject) == 1) end
  end)
end }

rules.counts = { 'HSCAN', function(field)
  if sub(field, 1, 1) ~= 'o' then return end
  local queue = sub(field, 2)
  for _, rule in ipairs({ 'tenants', 'closed', 'open', 'turns' }) do
    tasks[#tasks + 1] = { rule = rule, name = rule .. ':' .. queue, subject = queue }
  end
  tasks[#tasks + 1] = { rule = 'shelves', name = 'lanes:' .. queue, subject = queue }
  tasks[#tasks + 1] = { rule = 'queued', name = 'scheduled:' .. queue, subject = queue }
end }

rules.tallies = { 'HSCAN', function(field, value)
  tallies[field] = { field, 0, '', value }
end }

rules.shelves = { 'SSCAN', function(shelf, _, task)
  local name = shelf_name(task.subject, shelf)
  if call('EXISTS', name) == 0 then
    return stray(false, 'queue ' .. task.subject .. ' lists a kind that has no job', 'SREM', task.name, shelf)
  end
  tasks[#tasks + 1] = { rule = 'queued', name = name, subject = task.subject, shelf = shelf }
end }

-- For a shelf, and for `scheduled`, whose members end with their places.
rules.queued = { 'ZSCAN', function(member, _, task)
  local queue, id = task.subject, task.shelf and sub(member, -16) or sub(member, 9, 24)
  local job, shelf = find(id), task.shelf or lanes.find(sub(member, 25), member)
  if job and job.stage == 'o' and job.queue == queue then
    for _, place in ipairs({ place_of(job), place_of(job, true) }) do
      local own_shelf, own_member = lanes.find(place, job.rank .. id)
      if shelf == own_shelf and member == (task.shelf and own_member or job.rank .. id .. place) then return end
    end
  end
  local kind = string.match(shelf, '^[^\t]*')
  report(id, 'queue ' .. queue .. ' has it, but it is missing, damaged or elsewhere', function()
    apply('ZREM', task.name, { member })
    unlist_if_empty(queue, shelf)
    set_aside(id, queue, kind)
  end)
end }

rules.keyed = { 'HSCAN', function(id)
  local job = find(id)
  if job and job.key then job_rules.keyed(job) end
  if job and job.tenant ~= '' then
    job_rules.require_indexed(job, tenants.prefix(job.tenant) .. id)
    tenant_rules.counted(job)
  end
end, preload }

-- The ids of the page of `jobs` that is being looked at, and the workers of those that are held.
---@type string[], table<string, string>?
local page_ids, holders = {}, nil

---@param id string
---@return boolean
local function is_held(id)
  holders = holders or places.workers_of(page_ids)
  return holders[id] ~= nil
end

rules.jobs = { 'HSCAN', function(id)
  local job = find(id)
  effort = effort - 1
  if job then job_rules.check(job, is_held) else stray(false, 'the id of a job is damaged', 'HDEL', 'jobs', id) end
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
  if job and job.tenant ~= '' and member == tenants.prefix(job.tenant) .. id then return end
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

