-- A lane is the ready jobs of one queue, kind, priority and tenant, without its suspects. They are one
-- stretch of a shelf. In the shelf of tenants' jobs, the tenant and a tab follow a member's priority.
--
--   turns:QUEUE      each lane's turn; `present`, the highest turn taken; `newest`, the highest first turn
--                    given; and `reopening`, while all closed lanes are to be opened
--   open:QUEUE       the entries of the open lanes, which put those of each kind in order
--   closed:QUEUE     the other lanes
--   openings:QUEUE   the tenants of those, by when to open them, unless they are paused
--
-- A lane with no tenant is only in `turns`, and only once it has had to take turns with another.

local TENANTS, ROUND = '\ttenants', 2 ^ 20

-- A script defines its functions anew each time it runs. This leaves a table of them empty until one is asked
-- for, so that plain jobs do not pay for them.
---@param functions table
---@param define fun()
local function on_first_use(functions, define)
  setmetatable(functions, { __index = function(_, name)
    setmetatable(functions, nil)
    define()
    return functions[name]
  end })
end

local lanes = {}
on_first_use(lanes, function()
  -- By queue, whether the last change to a lane added a job or took one out.
  ---@type table<string, table<string, boolean>>
  local changes = {}

  -- A lane's name is its tenant, a tab, its priority and its kind.
  ---@param lane string
  ---@return string tenant Nothing if the name is damaged.
  ---@return string priority
  ---@return string kind
  function lanes.parts(lane)
    return string.match(lane, '^([^\t]*)\t(..)(.*)$')
  end

  -- A turn is stored as a big-endian double, whose bytes sort as the number does. Nothing if it is damaged.
  ---@param value string|false
  ---@return number?
  function lanes.read_turn(value)
    return value and #value == 8 and whole(unpack_bytes('>d', value), 0, 2 ^ 80) or nil
  end

  -- A lane's member of `open`.
  ---@param lane string
  ---@param turn string
  ---@return string
  function lanes.entry(lane, turn)
    local tenant, priority, kind = lanes.parts(lane)
    return kind .. '\t' .. priority .. turn .. tenant
  end

  -- How far one job moves a tenant's turn on. It is never so little that adding it changes nothing.
  ---@param subject string
  ---@param present number
  ---@return number
  function lanes.stride(subject, present)
    return math.ceil(math.max(ROUND / (settings(subject).weight or 1), present / 2 ^ 52))
  end

  -- The first members of a sorted set that begin with `prefix` and a tab.
  ---@param name string
  ---@param prefix string
  ---@param limit number
  ---@return string[]
  function lanes.under(name, prefix, limit)
    return call('ZRANGE', name, '[' .. prefix .. '\t', '(' .. prefix .. '\n', 'BYLEX', 'LIMIT', '0', digits(limit))
  end

  -- A job's place is its shelf, and then a tab and its tenant if that is the shelf of tenants' jobs. This gives
  -- the shelf, the member and any named tenant's lane, for a place and a job's rank and id.
  ---@param place string
  ---@param ranked string
  ---@return string shelf
  ---@return string member
  ---@return string? lane
  function lanes.find(place, ranked)
    local first, last = string.find(place, '\ttenants\t', 1, true)
    if not first or #ranked < 2 then return place, ranked end
    local priority, tenant = sub(ranked, 1, 2), sub(place, last + 1)
    local member = priority .. tenant .. '\t' .. sub(ranked, 3)
    return sub(place, 1, last - 1), member, tenant .. '\t' .. priority .. sub(place, 1, first - 1)
  end

  ---@param queue string
  ---@param lane string
  ---@param gained boolean
  function lanes.note(queue, lane, gained)
    local changed = changes[queue] or {}
    changes[queue], changed[lane] = changed, gained
  end

  -- Makes a job scheduled or ready.
  ---@param queue string
  ---@param place string
  ---@param due number
  ---@param ranked string
  function lanes.put(queue, place, due, ranked)
    if due <= now then
      local lane
      place, ranked, lane = lanes.find(place, ranked)
      if lane then lanes.note(queue, lane, true) end
    end
    local values, order, suffix = destination(queue, place, due)
    add(values, order, ranked .. suffix)
  end

  ---@param queue string
  ---@param lane string
  ---@return boolean
  function lanes.is_empty(queue, lane)
    local tenant, priority, kind = lanes.parts(lane)
    return not lanes.under(shelf_name(queue, kind .. TENANTS), priority .. tenant, 1)[1]
  end

  -- Removes all that there is of an empty lane.
  ---@param queue string
  ---@param lane string
  ---@param turn string|false
  function lanes.remove(queue, lane, turn)
    add(batch('HDEL', 'turns:' .. queue), lane)
    if turn then add(batch('ZREM', 'open:' .. queue), lanes.entry(lane, turn)) end
    add(batch('ZADD', 'lapses'), '0', queue)
    local closed, tenant = 'closed:' .. queue, lanes.parts(lane)
    if not call('ZSCORE', closed, lane) then return end
    apply('ZREM', closed, { lane })
    if not lanes.under(closed, tenant, 1)[1] then apply('ZREM', 'openings:' .. queue, { tenant }) end
  end

  -- Gives lanes their first turn, and opens them.
  ---@param queue string
  ---@param new string[]
  function lanes.start(queue, new)
    local subjects, stored = {}, fetch('turns:' .. queue, { 'present', 'newest' })
    local present, newest = lanes.read_turn(stored[1]) or 0, lanes.read_turn(stored[2]) or 0
    for n, lane in ipairs(new) do subjects[n] = queue .. '\t' .. lanes.parts(lane) end
    preload_settings(subjects)
    local turns, open = batch('HSET', 'turns:' .. queue), batch('ZADD', 'open:' .. queue)
    for n, lane in ipairs(new) do
      local turn = present + lanes.stride(subjects[n], present)
      local packed = struct.pack('>d', turn)
      add(turns, lane, packed)
      add(open, '0', lanes.entry(lane, packed))
      newest = math.max(newest, turn)
    end
    add(turns, 'newest', struct.pack('>d', newest))
  end

  -- Starts the changed lanes that are new, and removes those that are empty.
  function lanes.send()
    for queue, changed in pairs(changes) do
      send_batches()
      local names, new = {}, {}
      for lane in pairs(changed) do names[#names + 1] = lane end
      for n, turn in ipairs(fetch('turns:' .. queue, names)) do
        if not changed[names[n]] and lanes.is_empty(queue, names[n]) then
          lanes.remove(queue, names[n], turn)
        elseif not turn then
          new[#new + 1] = names[n]
        end
      end
      if new[1] then lanes.start(queue, new) end
      send_batches()
      changes[queue] = nil
    end
  end
end)

