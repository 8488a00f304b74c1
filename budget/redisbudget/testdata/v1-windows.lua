-- Applies one op to one key. The op's fields are described in package ledger,
-- and the stored format in docs/formats.md.
--
-- Times are microseconds on the server's clock. Numbers travel and are stored
-- as packed doubles, since Lua's text form of one keeps only 14 digits.
-- Up to 64 bytes a value, the server keeps a hash in its compact form.
local STATE, STATE_SIZE, HOLDER, HOLDER_SIZE = '<dddddddI4I4', 64, '<ddI4I4I4', 28
local SLIDING, CALENDAR = 1, 2
local key, holder, op = KEYS[1], ARGV[1], ARGV[2]
local seq, kind, period, count, size, slots, failures, ban, lease, grantLife, from, firstEnd, secondEnd,
  touch, reset, returned, window, late, lateWindow, owed, held, ahead, tried, lenient,
  costs = struct.unpack('<dddddddddddddddddddddddd', op)
local max, min = math.max, math.min

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- The server knows no time zones, so the op says when the periods around now end.
if kind == CALENDAR and (now < from or now >= secondEnd) then
  return redis.error_reply('WEIRCLOCK ' .. time[1])
end

local stored = redis.pcall('HMGET', key, 's', holder, 'w')
if stored.err and not string.find(stored.err, 'WRONGTYPE', 1, true) then
  return stored
elseif stored.err or stored[1] and #stored[1] ~= STATE_SIZE then
  redis.call('DEL', key) -- not of our making
  stored = {}
end

local debt, since, per, banned, lent, sweep, kept, regain, busy = 0, now, period, 0, 0, now + lease, 0, count, 0
local last, mine, admitted, granted, _ = 0, 0, 0, 0, nil
local shape, previous = 0, 0
if stored[1] then
  debt, since, per, banned, lent, sweep, kept, regain, busy = struct.unpack(STATE, stored[1])
  if stored[2] and #stored[2] == HOLDER_SIZE then
    last, _, mine, admitted, granted = struct.unpack(HOLDER, stored[2])
  end
  -- Field w makes a window a sliding or a calendar one. It has the form of a holder
  -- with no slots, which the first release keeps until it lapses. That release may
  -- since have opened another window, and then the times disagree.
  if stored[3] and #stored[3] == HOLDER_SIZE and regain == 0 then
    local before, lapses, _, code = struct.unpack(HOLDER, stored[3])
    if lapses == since + (code == SLIDING and 2 or 1) * per then
      shape, previous = code, before
    end
  end
end

-- The debt has come down at the pace it was last charged at. A clock that has
-- stepped back pays nothing off.
if regain > 0 and now > since then
  debt, since = max(debt - (now - since) * regain / per, 0), now
elseif shape == SLIDING and now >= since + per then
  previous, debt, since = now < since + 2 * per and debt or 0, 0, since + per
elseif regain == 0 and now >= since + per then
  debt = 0
end

-- The tokens of a sliding window's previous one that still count.
local function carried()
  return previous > 0 and math.ceil(previous * min(since + per - now, per) / per) or 0
end

-- Another plan or policy takes the debt over in tokens. A window keeps its start if
-- it keeps its length, or is and stays a fixed one.
local function convert()
  local length = kind == CALENDAR and (now < firstEnd and firstEnd or secondEnd) - since or period
  if period == 0 or per == length and regain == count and shape == kind then
    return false
  end
  debt, previous = debt + carried(), 0
  if kind == CALENDAR or count + regain == 0 and per == length then
    debt = math.ceil(debt)
  elseif count + regain + shape + kind > 0 then
    debt, since = count > 0 and debt or math.ceil(debt), now
  elseif now >= since + period then
    debt = 0
  end
  per, regain, shape = length, count, kind
  return true
end

-- When the debt will have come down to room tokens, or a century from now.
local function paid(room)
  local wait = per
  if regain > 0 then
    wait = (debt - room) * per / regain
  elseif shape == SLIDING and debt > room then
    wait = 2 * per - room * per / debt
  elseif previous > 0 then
    wait = per - (room - debt) * per / previous
  end
  return since + min(wait, 3.2e15)
end

local function giveBack(tokens, to)
  if to == (regain == 0 and since or 0) then
    debt = max(debt - tokens, 0)
  elseif to == since - per then
    previous = max(previous - tokens, 0)
  end
end

local changed = false
if seq > last then
  admitted, granted = 0, 0

  -- Drop the holders whose leases have lapsed, at most ten times a lease.
  if now >= sweep then
    local fields, soonest = redis.call('HGETALL', key), now + lease
    busy, mine, changed = 0, 0, true
    for i = 1, #fields, 2 do
      local name, n, lapses = fields[i], 0, 0
      if #fields[i + 1] == HOLDER_SIZE then
        _, lapses, n = struct.unpack(HOLDER, fields[i + 1])
      end
      if lapses > now then
        busy, soonest = busy + n, min(soonest, lapses)
        mine = name == holder and n or mine
      elseif name ~= 's' then
        redis.call('HDEL', key, name)
      end
    end
    sweep = max(soonest, now + lease / 10)
  end

  if reset == 1 then
    debt, previous, banned = 0, 0, 0
  end
  giveBack(returned, window)
  giveBack(late, lateWindow)

  -- Only a request converts what is stored: a look at a faster pace would forgive it.
  local asks = costs <= #op or owed > 0 or tried > 0
  if debt + previous == 0 then
    since = now
  end
  if asks and convert() and debt > 0 then
    changed = true
  end
  if debt + previous == 0 then
    since = now
  end
  debt = min(max(debt + owed, 0), shape == SLIDING and 2 ^ 40 - 1 or 2 ^ 52)
  busy = max(busy - mine, 0) + held

  local holds = (slots > 0 or failures == 1) and 1 or 0
  local room = size - carried()
  local barred = period > 0 and ban > 0 and banned > now
  while costs <= #op do
    local cost, rest = struct.unpack('<d', op, costs)
    local needs = max(cost, 1)
    if barred or period > 0 and debt + failures * busy > room - needs or slots > 0 and busy >= slots then
      tried = lenient == 1 and tried or needs
      break
    end
    debt, busy = debt + (1 - failures) * cost, busy + holds
    admitted, held, costs = admitted + 1, held + holds, rest
  end
  -- A ban outlasts the wait, so that a refusal during the wait cannot start another.
  if tried > 0 and period > 0 and ban > 0 and not barred and debt > room - tried then
    banned, changed = max(now + ban, math.ceil(paid(size - tried))), true
  end

  -- A window's tokens do not come back, so its grants shrink as it runs out.
  if ahead > 0 and costs > #op then
    granted = max(min(ahead, math.floor((room - debt) / (count > 0 and 1 or 4))), 0)
    if granted > 0 then
      debt, lent = debt + granted, now + grantLife
    end
  end

  -- The holder's field is its lease and its receipt. A plain refusal needs neither.
  local signs = owed ~= 0 or admitted + granted + returned + late + held + mine + reset + touch > 0
  if signs or changed then
    kept = signs and max(kept, now + lease) or kept
    local state = struct.pack(STATE, debt, since, per, banned, lent, min(sweep, now + lease), kept, regain, busy)
    if signs then
      redis.call('HSET', key, 's', state, holder, struct.pack(HOLDER, seq, now + lease, held, admitted, granted))
    else
      redis.call('HSET', key, 's', state)
    end
    if shape > 0 then
      redis.call('HSET', key, 'w', struct.pack(HOLDER, previous, since + (shape == SLIDING and 2 or 1) * per, 0, shape, 0))
    elseif stored[3] then
      redis.call('HDEL', key, 'w')
    end
    mine, changed = held, true
  end
end

if changed or stored[1] and redis.call('PTTL', key) == -1 then
  redis.call('PEXPIREAT', key, math.ceil(max(debt + previous > 0 and paid(0) or 0, banned, kept) / 1000))
end

convert() -- for the reply alone
local windowed = regain == 0 and debt + previous > 0
return struct.pack('<ddddddddd', admitted, granted, debt, windowed and since or 0,
  windowed and count == 0 and since + per - now or 0, max(banned - now, 0), max(lent - now, 0), max(busy - mine, 0),
  previous)
