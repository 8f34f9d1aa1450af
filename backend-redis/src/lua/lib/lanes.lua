-- A lane is the ready jobs of one queue, kind, priority and tenant, without its suspects. They are one
-- stretch of a shelf. In a shelf of tenants' jobs, the tenant and a tab follow a member's priority.
--
--   turns:QUEUE      each lane's turn; `present` and a priority, the highest turn taken there; `newest` and a
--                    priority, the highest first turn given; `largest` and a priority, the size and kinds of the
--                    largest claim among many tenants; and `reopening`, while all closed lanes are to be opened
--   open:QUEUE       the entries of the open lanes, which put those of each kind in order
--   closed:QUEUE     the other lanes
--   openings:QUEUE   the tenants of those, by when to open them, unless they are paused
--
-- A lane with no tenant is only in `turns`, and only once it has had to take turns with another.

local TENANTS, ROUND = '\ttenants', 2 ^ 20

---@type table<table, fun()>
local definitions = {}
local UNDEFINED = {
  __index = function(functions, name)
    setmetatable(functions, nil)
    definitions[functions]()
    return functions[name]
  end,
}

-- A script defines its functions anew each time it runs. This leaves a table of them empty until one is asked
-- for, so that plain jobs do not pay for them.
---@param functions table
---@param define fun()
local function on_first_use(functions, define)
  definitions[setmetatable(functions, UNDEFINED)] = define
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

  -- A priority's `present` and `newest`. A lost `present` is made up from what is left, since a lane that
  -- started from 0 would go ahead of the others for long.
  ---@param queue string
  ---@param priority string
  ---@param kind string
  ---@return Marks
  function lanes.marks(queue, priority, kind)
    local stored = fetch('turns:' .. queue, { 'present' .. priority, 'newest' .. priority })
    local present, newest = lanes.read_turn(stored[1]), lanes.read_turn(stored[2]) or 0
    if not present then
      local prefix = kind .. '\t' .. priority
      local first = call('ZRANGE', 'open:' .. queue, '[' .. prefix, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', 0, 1)[1]
      present = math.max(newest, lanes.read_turn(sub(first or '', #prefix + 1, #prefix + 8)) or 0)
    end
    return { present = present, newest = newest }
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

  -- A job's place is its shelf, and then a tab and its tenant if that is a shelf of tenants' jobs. This gives
  -- the shelf, the member and any named tenant's lane, for a place and a job's rank and id. A suspect has no lane.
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
    local kind = sub(place, 1, first - 1)
    local lane = sub(kind, -#SUSPECT) ~= SUSPECT and tenant .. '\t' .. priority .. kind or nil
    return sub(place, 1, last - 1), member, lane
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
    ---@type string[], table<string, Marks>
    local subjects, by_priority = {}, {}
    for n, lane in ipairs(new) do subjects[n] = queue .. '\t' .. lanes.parts(lane) end
    preload_settings(subjects)
    local turns, open = batch('HSET', 'turns:' .. queue), batch('ZADD', 'open:' .. queue)
    for n, lane in ipairs(new) do
      local _, priority, kind = lanes.parts(lane)
      local marks = by_priority[priority] or lanes.marks(queue, priority, kind)
      local turn = marks.present + lanes.stride(subjects[n], marks.present)
      local packed = struct.pack('>d', turn)
      add(turns, lane, packed)
      add(open, '0', lanes.entry(lane, packed))
      by_priority[priority], marks.newest = marks, math.max(marks.newest, turn)
    end
    for priority, marks in pairs(by_priority) do
      add(turns, 'present' .. priority, struct.pack('>d', marks.present))
      add(turns, 'newest' .. priority, struct.pack('>d', marks.newest))
    end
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

