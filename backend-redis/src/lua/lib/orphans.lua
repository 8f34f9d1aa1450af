-- The jobs that a worker holds, for others to settle.

-- Those of these jobs that are running on a worker, with their holds and records. The worker stops
-- holding any whose record is missing or damaged.
---@param worker string
---@param ids string[]
---@return Held
local function running_on(worker, ids)
  local held, found, spare = 'held:' .. worker, { {}, {}, {} }, {}
  local records = fetch('jobs', ids)
  for n, hold in ipairs(fetch(held, ids)) do
    local id, record = ids[n], records[n]
    if hold and record and #id == 16 and parse(id, record, spare).stage == 'o' then
      -- No token matches a hold that is cut short, so the job could never be settled.
      if #hold < HOLD then
        hold = NO_COUNT .. NO_COUNT .. stamp
        apply('HSET', held, { id, hold })
      end
      local at = #found[1] + 1
      found[1][at], found[2][at], found[3][at] = id, hold, record
    elseif hold then
      -- `find` must read the record itself, since it may be written.
      loaded[id] = nil
      drop_hold(worker, id, hold)
    end
  end
  return found
end

-- Adds up to `limit` of a gone worker's jobs to `found` and says how many it looked at. Deletes its
-- record if it holds none.
---@param worker string
---@param limit number
---@param found Orphans[]
---@return integer
local function gather_orphans(worker, limit, found)
  local record, held = 'worker:' .. worker, 'held:' .. worker
  local ids = call('HRANDFIELD', held, limit)
  local jobs = running_on(worker, ids)
  if jobs[1][1] then
    local name, stopping, renewed = unpack(call('HMGET', record, 'name', 'stopping', 'renewed'))
    -- The loss of a worker's record is no fault of its jobs.
    local excused = (stopping or not name) and 1 or 0
    found[#found + 1] = { worker, name or '', excused, whole(renewed, 0) or 0, lease_of(worker), jobs }
  elseif call('EXISTS', held) == 0 then
    discard(record)
    discard('cancels:' .. worker)
    apply('SREM', 'gone', { worker })
  end
  return #ids
end

