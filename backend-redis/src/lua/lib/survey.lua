-- Reads many queues in bounded steps. See survey.rs.
--
-- ARGV has a name and a cursor for each queue. The cursor says where to go on among its shelves, and is
-- 0 at first. Or it is a tab, the name of one shelf, a line feed, and where to go on in that shelf. With no
-- ARGV the script reads every queue, or returns nothing if there are too many.

-- A queue has up to 6 fields in `counts`, so this is enough for 100 queues.
local FEW_FIELDS = 600
-- How many more commands this script may spend on shelves.
local shelf_reads = 2000

-- A name and a cursor for each queue that is to be read.
---@param with_settings boolean Whether a queue that has only settings is one of them.
---@return string[]?
local function queues_asked_for(with_settings)
  if ARGV[1] then return ARGV end
  if call('HLEN', 'counts') > FEW_FIELDS or with_settings and call('HLEN', 'queues') > FEW_FIELDS then return nil end
  local queues, asked = {}, {}
  for _, field in ipairs(call('HKEYS', 'counts')) do queues[sub(field, 2)] = true end
  for _, queue in ipairs(with_settings and call('HKEYS', 'queues') or {}) do
    if not string.find(queue, '\t', 1, true) then queues[queue] = true end
  end
  for queue in pairs(queues) do asked[#asked + 1], asked[#asked + 2] = queue, '0' end
  return asked
end

-- Returns for each queue: its name; what `of_queue` says; what `of_shelf` makes of some of its shelves,
-- one after the other; and a cursor if it has more. A shelf that `of_shelf` did not finish adds a row.
---@param with_settings boolean
---@param of_queue fun(queue: string): table
---@param of_shelf fun(shelf: string, so_far: number?, from: string?): number?, string?
---@return table[]|false
local function survey(with_settings, of_queue, of_shelf)
  local asked, rows = queues_asked_for(with_settings), {}
  if not asked then return false end
  for i = 1, #asked, 2 do
    ---@type string, string|false, number?
    local queue, cursor, so_far = asked[i], asked[i + 1], nil
    local about = of_queue(queue)
    ---@param shelf string
    ---@param from? string
    local function read(shelf, from)
      so_far, from = of_shelf(shelf_name(queue, shelf), so_far, from)
      if from then rows[#rows + 1] = { queue, about, false, '\t' .. shelf .. '\n' .. from } end
    end
    if sub(asked[i + 1], 1, 1) == '\t' then
      read(string.match(asked[i + 1], '^\t([^\n]*)\n(.*)$'))
      cursor = false
    end
    while cursor and shelf_reads > 0 do
      local page = call('SSCAN', 'lanes:' .. queue, cursor, 'COUNT', 50)
      for _, shelf in ipairs(page[2]) do read(shelf) end
      cursor, shelf_reads = page[1] ~= '0' and page[1], shelf_reads - #page[2]
    end
    rows[#rows + 1] = { queue, about, so_far or false, cursor }
  end
  return rows
end

