-- The analyses in ClickHouse. Each query has a name, by which later ones can include it.
-- Ids are hashed, as the product hashes them. make_hits.py's data has no passive hits, repeats or creation dates.

-- name: last
toInt32(toDate('$last_day'))

-- name: links
SELECT cityHash64(assumeNotNull(client_id)) AS client,
  argMax(cityHash64(assumeNotNull(profile_id)), assumeNotNull(submission_date)) AS person
FROM file('$store/profiles/*/*.parquet') WHERE client_id != profile_id GROUP BY client

-- name: internal_links
SELECT cityHash64(assumeNotNull(client_id)) AS client,
  argMax(cityHash64(assumeNotNull(profile_id)), assumeNotNull(submission_date)) AS person
FROM file('$store/profile_moves/*/*.parquet') GROUP BY client

-- name: internal_client_hits
SELECT client, toUInt64(toUnixTimestamp64Micro(assumeNotNull(tstamp))) AS time, event, revenue
FROM (
  SELECT cityHash64(assumeNotNull(client_id)) AS client, toLowCardinality(assumeNotNull(event)) AS event, revenue, tstamps
  FROM file('$store/event_times/*/*.parquet')
) ARRAY JOIN tstamps AS tstamp

-- name: client_hits
SELECT cityHash64(assumeNotNull(client_id)) AS client, toUInt64(toUnixTimestamp64Micro(assumeNotNull(tstamp))) AS time,
  assumeNotNull(event) AS event, revenue, normalized_channel, session.number AS session, page.url.raw AS url
FROM file('$store/hits/*/*.parquet') WHERE system.is_counted

-- name: hits
SELECT if(person = 0, client, person) AS user, * FROM ($client_hits) AS h LEFT ANY JOIN ($links) AS l USING client

-- name: client_days
SELECT cityHash64(assumeNotNull(client_id)) AS client, toInt32(assumeNotNull(submission_date)) AS day,
  toInt32(assumeNotNull(first_seen_date)) AS first_day, revenue, os
FROM file('$store/clients_daily/*/*.parquet')

-- name: days
SELECT if(person = 0, client, person) AS user, * FROM ($client_days) AS d LEFT ANY JOIN ($links) AS l USING client

-- name: depth
windowFunnel($week)(time, event = 'pageview' AND time + $week < $end, event = 'click', event = 'purchase')

-- name: steps
SELECT arrayJoin(range(1, depth + 1)) AS step, sum(size) AS users FROM counts GROUP BY step

-- name: funnel
WITH counts AS (
  SELECT depth, count() AS size
  FROM (SELECT $depth AS depth FROM ($hits) WHERE event IN ('pageview', 'click', 'purchase') GROUP BY user)
  GROUP BY depth
) $steps

-- name: client_funnel
WITH counts AS (
  SELECT depth, count() AS size
  FROM (SELECT $depth AS depth FROM ($client_hits) WHERE event IN ('pageview', 'click', 'purchase') GROUP BY client)
  GROUP BY depth
) $steps

-- name: sort
CREATE TABLE sorted (user UInt64, time UInt64, event LowCardinality(String)) ENGINE = MergeTree ORDER BY (user, time)
AS SELECT user, time, event FROM ($hits);
OPTIMIZE TABLE sorted FINAL

-- name: sorted_funnel
WITH counts AS (
  SELECT depth, count() AS size FROM (SELECT $depth AS depth FROM sorted GROUP BY user) GROUP BY depth
) $steps SETTINGS optimize_aggregation_in_order = 1

-- name: revenue
WITH users AS (
  SELECT min(day) AS anchor, groupArrayIf((day, assumeNotNull(revenue)), revenue IS NOT NULL) AS paid
  FROM ($days) WHERE day = first_day OR revenue IS NOT NULL GROUP BY user
)
SELECT toMonday(toDate(anchor)) AS cohort, period, count() AS total, countIf(amount > 0) AS payers, sum(amount) AS revenue
FROM (
  SELECT anchor, period, arraySum(each -> if(intDiv(each.1 - anchor, 7) = period, each.2, 0), paid) AS amount
  FROM users ARRAY JOIN range(toUInt32(intDiv($last - anchor + 1, 7))) AS period
) GROUP BY cohort, period

-- name: attribution
WITH bought AS (
  SELECT user, time, assumeNotNull(revenue) AS amount FROM ($hits) WHERE event = 'purchase'
), touches AS (
  SELECT if(person = 0, client, person) AS user, groupArray((start, channel)) AS visits
  FROM (
    SELECT cityHash64(assumeNotNull(client_id)) AS client, toLowCardinality(assumeNotNull(channel_group)) AS channel,
      toUInt64(toUnixTimestamp64Micro(assumeNotNull(start_tstamp))) AS start
    FROM file('$store/sessions/*/*.parquet') WHERE channel_group != 'Direct'
  ) AS s LEFT ANY JOIN ($links) AS l USING client GROUP BY user
)
-- Each purchase lies in a session, so one without another touch is Direct.
SELECT if(touch.1 = 0, 'Direct', touch.2) AS channel_group, count() AS conversions, sum(amount) AS revenue
FROM (
  SELECT amount, arrayMax(arrayFilter(visit -> visit.1 <= time AND time - visit.1 <= $month, visits)) AS touch
  FROM touches RIGHT JOIN bought USING user
) GROUP BY channel_group

-- name: experiment
WITH users AS (
  SELECT user, minIf(time, event = 'scroll') AS start, argMinIf(normalized_channel, time, event = 'scroll') AS branch,
    groupArrayIf((time, assumeNotNull(revenue)), event = 'purchase') AS paid,
    arrayFilter(each -> each.1 BETWEEN start AND start + $week, paid) AS during,
    arrayFilter(each -> each.1 < start AND each.1 + $week >= start, paid) AS before
  FROM ($hits) WHERE event IN ('scroll', 'purchase') GROUP BY user HAVING start > 0 AND start + $week < $end
), measured AS (
  SELECT branch, notEmpty(during) AS bought, arraySum(during.2) AS amount, notEmpty(before) AS bought_before,
    arraySum(before.2) AS amount_before, toInt32(intDiv(start, 86400000000)) AS anchor,
    arrayCount(day -> anchor - day BETWEEN 1 AND 7, active) AS days_before
  FROM users INNER JOIN (SELECT user, groupUniqArray(day) AS active FROM ($days) GROUP BY user) AS a USING user
)
SELECT branch, count() AS total, avg(bought) AS purchase, avg(amount) AS revenue,
  toString(covarSampMatrix(bought, amount, bought_before, amount_before, days_before)) AS covariances
FROM measured GROUP BY branch

-- name: pages
WITH sessions AS (
  SELECT any(user) AS who, arraySort(groupArray((time, path(assumeNotNull(url))))) AS views
  FROM ($hits) WHERE event = 'pageview' GROUP BY cityHash64(client, assumeNotNull(session))
)
SELECT view.2 AS path, count() AS views, uniqExact(who) AS users, countIf(place = 1) AS entrances,
  countIf(next = 0) AS exits, quantileExactInclusiveIf(0.5)(next - view.1, next > 0) / 1e6 AS median_seconds
FROM sessions
ARRAY JOIN sessions.views AS view, arrayEnumerate(sessions.views) AS place, arrayShiftLeft(sessions.views.1, 1) AS next
GROUP BY path

-- name: retention
WITH users AS (
  SELECT any(first_day) AS anchor, anyIf(os, day = first_day) AS first_os,
    groupBitOr(bitShiftLeft(toUInt64(1), intDiv(day - first_day, 7))) AS weeks
  FROM ($client_days) GROUP BY client
)
SELECT first_os AS os, period, count() AS total, countIf(bitTest(weeks, period)) AS retained
FROM users ARRAY JOIN range(1, toUInt32(intDiv($last - anchor + 1, 7))) AS period GROUP BY os, period

-- name: active_users
WITH patterns AS (
  SELECT bits, count() AS size
  FROM (
    SELECT groupBitOr(bitShiftLeft(toUInt64(1), $last - day)) AS bits
    FROM ($client_days) WHERE day > $last - 56 GROUP BY client
  ) GROUP BY bits
)
SELECT toDate('$last_day') - age AS submission_date, sumIf(size, bitTest(bits, age)) AS dau,
  sumIf(size, bitAnd(bitShiftRight(bits, age), 127) > 0) AS wau,
  sumIf(size, bitAnd(bitShiftRight(bits, age), 268435455) > 0) AS mau
FROM patterns ARRAY JOIN range(28) AS age GROUP BY age
