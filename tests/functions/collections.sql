-- Arrays, maps and rows, and the aggregates that collect. Flink keeps a map in the order of its
-- hashes, so maps with several keys are compared by their parts.

ARRAY[1, NULL, 3]
ARRAY['a', 'bb'][2]
MAP['a', 1]
MAP['b', 1, 'a', 2, 'b', 3]['b']
MAP[1, 'a', 2, 'bb'][2]
CARDINALITY(MAP['b', 1, 'a', 2, 'b', 3])
CARDINALITY(ARRAY[ARRAY[1, 2], ARRAY[3]])
MAP_ENTRIES(MAP['a', 1])
ROW(1, 'a')
(1, 'a')
ELEMENT(ARRAY['a'])
ARRAY_CONTAINS(ARRAY[ARRAY[1], ARRAY[2]], ARRAY[2])
ARRAY_SORT(ARRAY['b', NULL, 'a'], FALSE)
ARRAY_PREPEND(ARRAY[1], 2)
! ELEMENT(ARRAY[1, 2])
! MAP_FROM_ARRAYS(ARRAY[1], ARRAY[1, 2])

FROM (VALUES (1, ARRAY[3, 1, 2, 1], ARRAY[1, 4], 1, 2, 3, TRUE), (2, ARRAY[2, NULL, 2, 1, NULL], ARRAY[1, NULL, 2], 2, 0, 0, FALSE),
 (3, ARRAY[1, NULL], ARRAY[5], CAST(NULL AS INT), -2, -1, TRUE), (4, ARRAY[1, 2, 3, 4], ARRAY[4, 3], 9, -9, -2, FALSE),
 (5, ARRAY[1, 2], ARRAY[1, 2], CAST(NULL AS INT), 3, 9, CAST(NULL AS BOOLEAN)), (6, CAST(NULL AS ARRAY<INT>), ARRAY[1], 1, 1, 1, TRUE),
 (7, ARRAY[7], CAST(NULL AS ARRAY<INT>), 7, CAST(NULL AS INT), 1, TRUE), (8, ARRAY[4, 5, 6], ARRAY[6], 5, -9, -8, TRUE),
 (9, ARRAY[4, 5, 6], ARRAY[6], 5, 3, 2, TRUE)) AS t (id, a, b, x, i, n, up)
a[1]
a[5]
a[i]
CARDINALITY(a)
CARDINALITY(ARRAY_REMOVE(a, x))
ELEMENT(ARRAY_SLICE(a, i, i))
ARRAY_CONTAINS(a, x)
ARRAY_POSITION(a, x)
ARRAY_REMOVE(a, x)
ARRAY_APPEND(a, x)
ARRAY_PREPEND(a, x)
ARRAY_DISTINCT(a)
ARRAY_REVERSE(a)
ARRAY_SLICE(a, i)
ARRAY_SLICE(a, i, n)
ARRAY_SORT(a)
ARRAY_SORT(a, up)
ARRAY_SORT(a, up, FALSE)
ARRAY_SORT(a, FALSE, up)
ARRAY_CONCAT(a, b, a)
ARRAY_UNION(a, b)
ARRAY_INTERSECT(a, b)
ARRAY_EXCEPT(a, b)
ARRAY_MAX(a)
ARRAY_MIN(a)
ARRAY_MAX(ARRAY_REMOVE(a, x))
ARRAY[x, i]
ARRAY[a, b][2][1]
ROW(x, a)
MAP[id, x]
MAP[id, x, 2, n][2]
MAP[1, x, 2, i, -id, id][-n]
MAP[1, x, 2, i][n]

FROM (VALUES (1, 1, 'a', 'x', ','), (2, 1, 'b', CAST(NULL AS STRING), ''), (3, 1, 'a', '', CAST(NULL AS STRING)),
 (4, 2, 'c', CAST(NULL AS STRING), '--'), (5, 3, 'c', '', ','), (6, 3, 'c', 'y', ',')) AS t (id, g, k, s, d)
ARRAY_JOIN(ARRAY[k, s, k], d)
ARRAY_JOIN(ARRAY[s, k], '-', d)
ARRAY_CONTAINS(SPLIT('a,x,', ','), s)
ARRAY_MAX(ARRAY[k, s])
MAP[k, s]
MAP['a', s, 'b', d][k]
ARRAY_SORT(MAP_KEYS(MAP[k, 1, 'bb', 2]))
ARRAY_SORT(MAP_VALUES(MAP[k, id, 'bb', 2]))
MAP_FROM_ARRAYS(ARRAY[k], ARRAY[s])
MAP_FROM_ARRAYS(ARRAY[k], SPLIT(NULLIF(s, ''), ','))
JSON_STRING(MAP_UNION(MAP[k, id, 'z', 0], MAP['a', 9], MAP['z', g]))
MAP_UNION(MAP['k', k], STR_TO_MAP('k=' || s))
GROUP BY g
LISTAGG(s)
LISTAGG(k, '--')
LISTAGG(s) FILTER (WHERE id > 1)
ARRAY_AGG(s)
ARRAY_AGG(s IGNORE NULLS)
COLLECT(g)
COLLECT(NULLIF(s, ''))
SELECT ARRAY_SORT(SPLIT(LISTAGG(DISTINCT s), ',')) FROM (VALUES ('b'), ('a'), ('b')) AS t (s)
SELECT id, LISTAGG(s, '+') OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)
 FROM (VALUES (1, 'a'), (2, 'b'), (3, CAST(NULL AS STRING)), (4, CAST(NULL AS STRING)), (5, 'c')) AS t (id, s) ORDER BY id
