# Put files of hits in inbox/, then: usage-platform run
sessions:
  metrics:
    searches: COUNTIF(event = 'search')
clients:
  metrics:
    items: SUM(SAFE_CAST(properties.items AS INT64))
  dimensions:
    - name: section
      sql: REGEXP_EXTRACT(page.url.raw, '//[^/]+/([^/?]+)')
tables: [my_tables.py]
