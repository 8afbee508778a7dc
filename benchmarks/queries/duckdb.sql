-- The analyses in DuckDB. Each query has a name, by which later ones can include it.
-- Ids are hashed, as the product hashes them. make_hits.py's data has no passive hits, repeats or creation dates.

-- name: links
SELECT hash(client_id) AS client, arg_max(hash(profile_id), submission_date) AS person
FROM '$store/profiles/*/*.parquet' WHERE client_id != profile_id GROUP BY ALL

-- name: internal_links
SELECT hash(client_id) AS client, arg_max(hash(profile_id), submission_date) AS person
FROM '$store/profile_moves/*/*.parquet' GROUP BY ALL

-- name: internal_client_hits
SELECT client, epoch_us(tstamp) AS time, event, revenue
FROM (SELECT hash(client_id) AS client, event, revenue, unnest(tstamps) AS tstamp FROM '$store/event_times/*/*.parquet')

-- name: client_hits
SELECT hash(client_id) AS client, epoch_us(tstamp) AS time, event, revenue, normalized_channel,
  session.number AS session, page.url.raw AS url
FROM '$store/hits/*/*.parquet' WHERE system.is_counted

-- name: hits
SELECT coalesce(person, client) AS who, * FROM ($client_hits) LEFT JOIN ($links) USING (client)

-- name: client_days
SELECT hash(client_id) AS client, submission_date AS day, first_seen_date, revenue, os
FROM '$store/clients_daily/*/*.parquet'

-- name: days
SELECT coalesce(person, client) AS who, * FROM ($client_days) LEFT JOIN ($links) USING (client)

-- name: steps
-- The latest start before a step leaves it the most time. Hits of one instant are put in the steps' order.
, keyed AS (
  SELECT who, time * 4 + CASE event WHEN 'pageview' THEN 1 WHEN 'click' THEN 2 ELSE 3 END AS key
  FROM hits WHERE event IN ('click', 'purchase') OR (event = 'pageview' AND time + $week < $end)
), second AS (
  SELECT *, max(CASE WHEN key & 3 = 1 THEN key >> 2 END) OVER so_far AS start FROM keyed
  WINDOW so_far AS (PARTITION BY who ORDER BY key ROWS UNBOUNDED PRECEDING)
), third AS (
  SELECT *, max(CASE WHEN key & 3 = 2 THEN start END) OVER so_far AS clicked_start FROM second WHERE key & 3 > 1
  WINDOW so_far AS (PARTITION BY who ORDER BY key ROWS UNBOUNDED PRECEDING)
)
SELECT 1 AS step, count(DISTINCT who) AS users FROM keyed WHERE key & 3 = 1
UNION ALL
SELECT key & 3, count(DISTINCT who) FROM third WHERE (key >> 2) - clicked_start <= $week GROUP BY ALL

-- name: funnel
WITH hits AS ($hits) $steps

-- name: client_funnel
WITH hits AS (SELECT client AS who, * FROM ($client_hits)) $steps

-- name: revenue
WITH days AS MATERIALIZED (
  SELECT who, client, day, first_seen_date, revenue FROM ($days) WHERE day = first_seen_date OR revenue IS NOT NULL
), users AS MATERIALIZED (
  SELECT who, day AS anchor FROM days WHERE who = client AND day = first_seen_date
), paid AS (
  SELECT anchor, period, count_if(amount > 0) AS payers, sum(amount) AS revenue
  FROM (
    SELECT who, anchor, (day - anchor) // 7 AS period, sum(revenue) AS amount
    FROM days JOIN users USING (who) WHERE revenue IS NOT NULL GROUP BY ALL
  ) GROUP BY ALL
), cells AS (
  SELECT anchor, size, unnest(range((DATE '$last_day' - anchor + 1) // 7)) AS period
  FROM (SELECT anchor, count(*) AS size FROM users GROUP BY ALL)
)
SELECT date_trunc('week', anchor)::DATE AS cohort, period, sum(size) AS total, sum(payers) AS payers, sum(revenue) AS revenue
FROM cells LEFT JOIN paid USING (anchor, period) GROUP BY ALL

-- name: attribution
WITH links AS MATERIALIZED ($links), bought AS (
  SELECT coalesce(person, client) AS who, time, revenue FROM ($client_hits) LEFT JOIN links USING (client)
  WHERE event = 'purchase'
), touches AS (
  SELECT coalesce(person, hash(client_id)) AS who, epoch_us(start_tstamp) AS start, channel_group AS channel
  FROM '$store/sessions/*/*.parquet' LEFT JOIN links ON client = hash(client_id) WHERE channel_group != 'Direct'
)
-- Each purchase lies in a session, so one without another touch is Direct.
SELECT CASE WHEN time - start <= $month THEN channel ELSE 'Direct' END AS channel_group,
  count(*) AS conversions, sum(revenue) AS revenue
FROM bought ASOF LEFT JOIN touches ON bought.who = touches.who AND time >= start GROUP BY ALL

-- name: experiment
WITH hits AS MATERIALIZED (
  SELECT who, time, event = 'scroll' AS is_exposure, revenue, normalized_channel
  FROM ($hits) WHERE event IN ('scroll', 'purchase')
), users AS MATERIALIZED (
  SELECT who, min(time) AS start, arg_min(normalized_channel, time) AS branch
  FROM hits WHERE is_exposure GROUP BY who HAVING start + $week < $end
), paid AS (
  SELECT who, sum(revenue) FILTER (time >= start) AS during, sum(revenue) FILTER (time < start) AS before
  FROM hits JOIN users USING (who) WHERE NOT is_exposure AND abs(time - start) <= $week GROUP BY who
), active AS (
  SELECT who, count(DISTINCT day) AS days FROM ($days) JOIN users USING (who)
  WHERE make_timestamp(start)::DATE - day BETWEEN 1 AND 7 GROUP BY who
), measured AS (
  SELECT branch, (during IS NOT NULL)::INT AS bought, ifnull(during, 0) AS amount,
    (before IS NOT NULL)::INT AS bought_before, ifnull(before, 0) AS amount_before, ifnull(days, 0) AS days
  FROM users LEFT JOIN paid USING (who) LEFT JOIN active USING (who)
)
SELECT branch, count(*) AS total, avg(bought) AS purchase, avg(amount) AS revenue, var_samp(amount),
  covar_samp(bought, bought_before), covar_samp(amount, amount_before), covar_samp(bought, days), covar_samp(amount, days)
FROM measured GROUP BY branch

-- name: pages
WITH views AS (
  SELECT who, hash(client, session) AS visit, time, url FROM ($hits) WHERE event = 'pageview'
), timed AS (
  SELECT who, url, lag(time) OVER in_order IS NULL AS is_entry, lead(time) OVER in_order - time AS stay
  FROM views WINDOW in_order AS (PARTITION BY visit ORDER BY time)
), paths AS (
  SELECT url, regexp_extract(url, '^(?:[a-z]+://[^/?#]*)?([^?#]*)', 1) AS path FROM (SELECT DISTINCT url FROM views)
)
SELECT path, count(*) AS views, count(DISTINCT who) AS users, count_if(is_entry) AS entrances,
  count_if(stay IS NULL) AS exits, median(stay) / 1e6 AS median_seconds
FROM timed JOIN paths USING (url) GROUP BY path

-- name: retention
WITH patterns AS (
  SELECT anchor, first_os, weeks, count(*) AS size
  FROM (
    SELECT any_value(first_seen_date) AS anchor, any_value(os) FILTER (day = first_seen_date) AS first_os,
      bit_or(1::BIGINT << ((day - first_seen_date) // 7)) AS weeks
    FROM ($client_days) GROUP BY client
  ) GROUP BY ALL
)
SELECT first_os AS os, period, sum(size) AS total, sum(size * ((weeks >> period) & 1)) AS retained
FROM (SELECT *, unnest(range(1, (DATE '$last_day' - anchor + 1) // 7)) AS period FROM patterns) GROUP BY ALL

-- name: active_users
WITH patterns AS (
  SELECT bits, count(*) AS size
  FROM (
    SELECT bit_or(1::BIGINT << (DATE '$last_day' - day)) AS bits
    FROM ($client_days) WHERE day > DATE '$last_day' - 56 GROUP BY client
  ) GROUP BY bits
)
SELECT DATE '$last_day' - age::INT AS submission_date, sum(size * ((bits >> age) & 1)) AS dau,
  sum(size) FILTER ((bits >> age) & 127 > 0) AS wau, sum(size) FILTER ((bits >> age) & 268435455 > 0) AS mau
FROM patterns, range(28) AS ages(age) GROUP BY age
