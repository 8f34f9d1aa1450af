-- Describes jobs, and finds the workers that hold them.

---@return string[]
local function all_workers()
  local workers = call('ZRANGE', 'leases', 0, -1)
  for _, worker in ipairs(call('SMEMBERS', 'gone')) do workers[#workers + 1] = worker end
  return workers
end

-- The workers of these running jobs, by id. Asking each worker spares every claim and settlement
-- the upkeep of an index.
---@param ids string[]
---@return table<string, string>
local function workers_of(ids)
  local found = {}
  if #ids == 0 then return found end
  for _, worker in ipairs(all_workers()) do
    if #ids == 1 and found[ids[1]] then break end
    local held = 'held:' .. worker
    if #ids > 1 and call('HLEN', held) <= #ids then
      for _, id in ipairs(call('HKEYS', held)) do found[id] = worker end
    else
      for n, hold in ipairs(fetch(held, ids)) do
        if hold then found[ids[n]] = worker end
      end
    end
  end
  return found
end

-- A job's id, record, arguments, journal, output and state; its worker, for the caller to fill
-- in; its key and limit; its parents, joined; whether it waits for them; and its cause with its damage.
---@param job Job
---@param state string
---@return Description
local function describe(job, state)
  local id = job.id
  local parents = parents_of(job)
  return {
    id, record_of(job), call('HGET', 'args', id),
    read_journals({ id })[1] or {}, call('HGET', 'outputs', id), state,
    false, job.key or false, job.limit or 0,
    parents or '', (job.pending or 0) > 0 and 1 or 0,
    { job.cause or '', job.damage or not parents and PARENTS_LOST or false },
  }
end

---@param rows Description[]
---@return Description[]
local function fill_in_workers(rows)
  local running = {}
  for _, row in ipairs(rows) do
    if row[6] == 'running' then running[#running + 1] = row[1] end
  end
  local workers = workers_of(running)
  for _, row in ipairs(rows) do row[7] = workers[row[1]] or false end
  return rows
end

-- The states named in `text`, as a set, or nil if there are none.
---@param text string
---@return table<string, true>?
local function read_states(text)
  local states = {}
  for state in string.gmatch(text, '%a+') do states[state] = true end
  return next(states) and states
end

