-- Workers' records. A live worker is in `leases`, and a gone one in `gone`.

-- A worker's lease, which is 0 if its record is damaged.
---@param worker string
---@return number
local function lease_of(worker)
  return whole(call('HGET', 'worker:' .. worker, 'lease'), 0) or 0
end

---@param worker string
local function mark_gone(worker)
  local ends = whole(call('ZSCORE', 'leases', worker), 0)
  if ends then apply('HSET', 'worker:' .. worker, { 'renewed', math.min(ends - lease_of(worker), now) }) end
  apply('ZREM', 'leases', { worker })
  apply('SADD', 'gone', { worker })
end

---@param worker string
local function mark_stopping(worker)
  apply('HSET', 'worker:' .. worker, { 'stopping', 1 })
end

---@param worker string
---@return boolean
local function is_gone(worker)
  return call('SMISMEMBER', 'gone', worker)[1] == 1
end

-- Whether a worker is live, given the exchange number in its record and the last one that it was
-- told had moved a job. If the record is behind, a failover or a restart has lost writes, and the
-- worker no longer knows what it holds: a job whose result was lost would stay held for good. It
-- must leave and join again. That is no fault of its jobs, so it counts as stopping.
---@param worker string
---@param recorded number
---@param acknowledged string
---@return boolean
local function check_live(worker, recorded, acknowledged)
  if not call('ZSCORE', 'leases', worker) then return false end
  if recorded >= tonumber(acknowledged) then return true end
  mark_stopping(worker)
  mark_gone(worker)
  return false
end

