-- Jobs' journals, which share the hash `journals`. A job's id is the field of its journal's length,
-- and the id followed by a number, from 1, is the field of an entry. An empty journal has no field.

-- The length of each job's journal, where it has one. Most stores hold no journal at all.
---@param ids string[]
---@return Fetched
local function journal_lengths(ids)
  return ids[1] and call('EXISTS', 'journals') == 1 and fetch('journals', ids) or {}
end

-- A stored length as a number, or nil if it is damaged. A great one is believed only if its last entry
-- is there, since scripts count up to it.
---@param id string
---@param length string|false
---@return number?
local function read_length(id, length)
  if not length then return 0 end
  local number = whole(length, 1)
  return number and (number <= 100 or call('HEXISTS', 'journals', id .. digits(number)) == 1) and number or nil
end

-- Each job's entries, or false if it has none. The list may be empty if no job has any. An entry
-- that is lost is false, and so is the only entry of a journal whose length is damaged.
---@param ids string[]
---@return (Fetched|false)[]
local function read_journals(ids)
  local stored = journal_lengths(ids)
  if #stored == 0 then return {} end
  local lengths, fields, journals = {}, {}, {}
  for n, length in ipairs(stored) do
    lengths[n] = read_length(ids[n], length) or false
    for number = 1, lengths[n] or 0 do fields[#fields + 1] = ids[n] .. digits(number) end
  end
  local texts, at = fetch('journals', fields), 0
  for n, length in ipairs(lengths) do
    ---@type any
    local journal = length ~= 0 and { false }
    for number = 1, length or 0 do journal[number] = texts[at + number] end
    journals[n], at = journal, at + (length or 0)
  end
  return journals
end

-- Writes a job's entry of this number, as the last of its journal.
---@param id string
---@param number number
---@param text string
local function write_entry(id, number, text)
  local fields, length = batch('HSET', 'journals'), digits(number)
  add(fields, id .. length, text)
  add(fields, id, length)
end

---@param id string
---@param first integer
---@param last number
local function remove_entries(id, first, last)
  for number = first, last do discard('journals', id .. digits(number)) end
end

