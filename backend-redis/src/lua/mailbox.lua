-- ARGV: id, marks, limit. Returns the time; each name with its count; and each message after its name. A message
-- that is lost is empty, so that those after it keep their positions.
local id, marks, limit = ARGV[1], mail.read_marks(ARGV[2]) or {}, ARGV[3] + 0
local READ_BYTES = 8 * 1024 * 1024

if call('HEXISTS', 'jobs', id) == 0 then return { now, {}, {} } end
local box = mail.box(id)

if not next(marks) then
  local fields = {}
  for number = 1, box.names do fields[number] = 'n' .. digits(number) end
  for _, name in ipairs(fetch(box.key, fields)) do
    if name then marks[name] = math.huge end
  end
end

local counts, found = {}, {}
for name, mark in pairs(marks) do
  local messages, fields, order = mail.count(box, name), {}, 0
  if messages > 0 then counts[#counts + 1] = { name, messages } end
  for n = 1, math.min(messages - mark, limit) do fields[n] = 'o' .. name .. '\t' .. digits(mark + n) end
  for n, number in ipairs(fetch(box.key, fields)) do
    -- Whatever the damage, the messages of one name stay in order.
    order = math.max(whole(number, 1, 2 ^ 40) or 0, order + 1)
    found[#found + 1] = { order, name, 't' .. sub(fields[n], 2) }
  end
end
table.sort(found, function(a, b) return a[1] < b[1] end)

local messages, bytes = {}, 0
for n, row in ipairs(found) do
  if bytes >= READ_BYTES then break end
  local message = call('HGET', box.key, row[3]) or ''
  messages[n] = { row[2], message }
  -- The text follows the time, the report with its length, and a marker.
  bytes = bytes + math.max(#message - 8 - (string.byte(message, 7) or 0), 0)
end
return { now, counts, messages }
