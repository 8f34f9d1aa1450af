-- Reads many queues in bounded steps. See survey.rs.
--
-- ARGV has a name and a cursor for each queue. The cursor says where to go on among its lanes, and is
-- 0 at first. With no ARGV the script reads every queue, or returns nothing if there are too many.

-- A queue has up to 6 fields in `counts`, so this is enough for 100 queues.
local FEW_FIELDS = 600
-- How many more commands this script may spend on lanes.
local lane_reads = 2000

-- A name and a cursor for each queue that is to be read.
---@param with_settings boolean Whether a queue that has only settings is one of them.
---@return string[]?
local function queues_asked_for(with_settings)
  if ARGV[1] then return ARGV end
  if call('HLEN', 'counts') > FEW_FIELDS or with_settings and call('HLEN', 'queues') > FEW_FIELDS then return nil end
  local queues, asked = {}, {}
  for _, field in ipairs(call('HKEYS', 'counts')) do queues[sub(field, 2)] = true end
  for _, queue in ipairs(with_settings and call('HKEYS', 'queues') or {}) do queues[queue] = true end
  for queue in pairs(queues) do asked[#asked + 1], asked[#asked + 2] = queue, '0' end
  return asked
end

-- Returns for each queue: its name; what `of_queue` says; what `of_lane` makes of some of its lanes,
-- one after the other; and a cursor if it has more.
---@param with_settings boolean
---@param of_queue fun(queue: string): table
---@param of_lane fun(lane: string, so_far: number?): number?
---@return table[]|false
local function survey(with_settings, of_queue, of_lane)
  local asked, rows = queues_asked_for(with_settings), {}
  if not asked then return false end
  for i = 1, #asked, 2 do
    ---@type string, string|false, number?
    local queue, cursor, so_far = asked[i], asked[i + 1], nil
    while cursor and lane_reads > 0 do
      local page = call('SSCAN', 'lanes:' .. queue, cursor, 'COUNT', 50)
      for _, lane in ipairs(page[2]) do so_far = of_lane(lane_name(queue, lane), so_far) end
      cursor, lane_reads = page[1] ~= '0' and page[1], lane_reads - #page[2]
    end
    rows[#rows + 1] = { queue, of_queue(queue), so_far or false, cursor }
  end
  return rows
end

