-- Workers' records. A live worker is in `leases`, and a gone one in `gone`.

---@param worker string
local function mark_gone(worker)
  redis.call('ZREM', base .. 'leases', worker)
  redis.call('SADD', base .. 'gone', worker)
end

---@param worker string
local function mark_stopping(worker)
  redis.call('HSET', base .. 'worker:' .. worker, 'stopping', 1)
end

-- Whether a worker is live, given the exchange number in its record and the last one that it was
-- told had moved a job. If the record is behind, a failover or a restart has lost writes, and the
-- worker no longer knows what it holds: a job whose result was lost would stay held for good. It
-- must leave and join again. That is no fault of its jobs, so it counts as stopping.
---@param worker string
---@param recorded string
---@param acknowledged string
---@return boolean
local function check_live(worker, recorded, acknowledged)
  if not redis.call('ZSCORE', base .. 'leases', worker) then return false end
  if tonumber(recorded) >= tonumber(acknowledged) then return true end
  mark_stopping(worker)
  mark_gone(worker)
  return false
end

-- Adds up to `limit` of a gone worker's jobs to `found` and says how many, or deletes its record
-- if it holds none.
---@param worker string
---@param limit number
---@param found Orphans[]
---@return integer
local function gather_orphans(worker, limit, found)
  local record, held = base .. 'worker:' .. worker, 'held:' .. worker
  if redis.call('EXISTS', base .. held) == 0 then
    redis.call('DEL', record)
    redis.call('SREM', base .. 'gone', worker)
    return 0
  end
  if limit == 0 then return 0 end
  local ids = redis.call('HRANDFIELD', base .. held, limit)
  local about = redis.call('HMGET', record, 'name', 'stopping')
  found[#found + 1] = { worker, about[1] or '', about[2] and 1 or 0, ids, fetch(held, ids), fetch_all('jobs', ids) }
  return #ids
end

