-- Reading and writing JSON.

JSON_VALUE('{"a b": true}', 'strict $.[''a b'']' NULL ON EMPTY DEFAULT 'no' ON ERROR)
JSON_VALUE('{"a": true}', '$.a' RETURNING BOOLEAN)
JSON_VALUE('{"a.b": [0.25]}', '$["a.b"][0]' RETURNING DOUBLE)
JSON_VALUE('{"a": 7}', '$.a' RETURNING INTEGER) + 1
JSON_VALUE('{}', 'lax $.a' DEFAULT FALSE ON EMPTY)
JSON_VALUE('{}', 'lax $.a' RETURNING INTEGER DEFAULT 7 ON EMPTY)
JSON_QUERY('{"b": 1.50, "a": [1e3, "é\u0001\/\u001f\t\""], "b": 2.0}', '$')
JSON_QUERY('[1, 2, 3]', '$[?(@ > 1)]')
JSON_EXISTS('{"a": 1}', '$.a' ERROR ON ERROR)
'[]' IS JSON ARRAY AND '{' IS NOT JSON
JSON_OBJECT()
JSON_ARRAY()
JSON_OBJECT('b' VALUE 1, KEY 'a' VALUE 2, 'b': 3)
JSON_OBJECT('q' VALUE JSON_QUERY('{"x": 1}', '$'), 's' VALUE JSON_STRING(1), 'a' VALUE JSON_ARRAY(JSON_OBJECT()))
JSON_STRING(JSON_OBJECT('a' VALUE 1))
JSON_STRING(x'ff00')
JSON_STRING(CAST(1.1 AS FLOAT))
JSON_STRING(CAST('NaN' AS DOUBLE))
JSON_STRING(TIMESTAMP '2020-01-02 03:04:00')
JSON_STRING(TIMESTAMP '2020-01-02 03:04:05.120')
JSON_STRING(CAST(TIMESTAMP '2020-01-02 03:04:00' AS TIMESTAMP_LTZ(3)))
JSON_STRING(MAP['b', ARRAY[1, NULL], 'a', ARRAY[2]])
JSON_STRING(ARRAY[ROW(1, 'a')])
! JSON_VALUE('{}', '$.a' ERROR ON ERROR)
! JSON_QUERY('{}', 'lax $.a' ERROR ON EMPTY)
! JSON_VALUE('{"a": "1"}', '$.a' RETURNING INTEGER)

FROM (VALUES (1, '{"a": 1}'), (2, '{"a": "x\"é\n"}'), (3, '{"a": null}'), (4, '{"a": [1, "x", {"b": null}, null]}'),
 (5, '{"a": {"b": [2], "a": 3}}'), (6, '{}'), (7, '[{"a": 1}, {"b": 2}, 3, {"a": null}, {"a": {"b": 4}}]'), (8, '"a"'), (9, 'null'),
 (10, '{"a": 1'), (11, ''), (12, '{"a": 1.50} x'), (13, '1x'), (14, ' 1 2'), (15, '{"a": 1e-8, "a": 1e3}'),
 (16, '{"a": 123456789012345678901234}'), (17, '{"a": false}'), (18, '{"a": []}'), (19, '[1, 2, 3]'), (20, '01'),
 (21, '{"a": -0.00000001}'), (22, CAST(NULL AS STRING))) AS t (id, j)
j IS JSON
j IS NOT JSON
j IS JSON VALUE
j IS JSON SCALAR
j IS JSON ARRAY
j IS NOT JSON OBJECT
JSON_EXISTS(j, '$.a')
JSON_EXISTS(j, '$.a' UNKNOWN ON ERROR)
JSON_EXISTS(j, 'lax $.a' TRUE ON ERROR)
JSON_EXISTS(j, 'strict $.a[0]' TRUE ON ERROR)
JSON_EXISTS(j, '$.a[*]')
JSON_VALUE(j, '$')
JSON_VALUE(j, '$.a')
JSON_VALUE(j, 'a')
JSON_VALUE(j, '$.a' DEFAULT 'empty' ON EMPTY DEFAULT 'error' ON ERROR)
JSON_VALUE(j, 'LAX $.a' DEFAULT 'empty' ON EMPTY DEFAULT 'error' ON ERROR)
JSON_VALUE(j, '$.a.b[0]' RETURNING INTEGER DEFAULT 0 ON ERROR)
JSON_VALUE(j, '$[-1]')
JSON_VALUE(j, '$.a[1]')
JSON_VALUE(j, '$.a.length()')
JSON_VALUE(j, 'lax $.a[*]' DEFAULT 'empty' ON EMPTY)
JSON_QUERY(j, '$')
JSON_QUERY(j, '$.a' EMPTY ARRAY ON EMPTY EMPTY OBJECT ON ERROR)
JSON_QUERY(j, 'lax $.a' EMPTY ARRAY ON EMPTY EMPTY OBJECT ON ERROR)
JSON_QUERY(j, '$.a' WITHOUT ARRAY WRAPPER)
JSON_QUERY(j, '$.a' WITH CONDITIONAL ARRAY WRAPPER)
JSON_QUERY(j, '$.a' WITH UNCONDITIONAL WRAPPER)
JSON_QUERY(j, '$.a' RETURNING ARRAY<STRING>)
JSON_QUERY(j, '$.a' RETURNING ARRAY<STRING> EMPTY ARRAY ON ERROR)
JSON_QUERY(j, '$.*')
JSON_QUERY(j, '$.a[*]')
JSON_QUERY(j, 'lax $.a[*]')
JSON_QUERY(j, '$[*].a')
JSON_QUERY(j, '$[*].a.b')
JSON_QUERY(j, '$[0, 2, 7]')
JSON_QUERY(j, '$[1:]')
JSON_QUERY(j, '$[:-1]')
JSON_QUERY(j, '$[-2:]')
JSON_QUERY(j, '$[0:2]')
JSON_QUERY(j, '$[1:-1]')
JSON_QUERY(j, '$..a')
JSON_QUERY(j, '$..b[0]')
JSON_QUERY(j, '$..*')

FROM (VALUES (1, '[{"a": 1, "b": "x"}, {"a": "1"}, {"a": 2.5, "b": "y"}, {"a": true}, {"a": null}, {}, 3]'),
 (2, '{"a": 1, "b": "y"}'), (3, '[]'), (4, '5')) AS t (id, j)
JSON_QUERY(j, '$[?(@.a == 1)]')
JSON_QUERY(j, '$[?(@.a != 1)]')
JSON_QUERY(j, '$[?(@.a > 1)].b')
JSON_QUERY(j, '$[?(@.a <= 2.5 && @.b == ''y'')]')
JSON_QUERY(j, '$[?(@.a == true || @[''b''] < "y" && @.a >= 1)]')
JSON_QUERY(j, '$[?(@.a == null)]')
JSON_QUERY(j, 'lax $[?(@.a == null)]')

FROM (VALUES (1, 1, 'z', 'a"b\c', CAST(1.5 AS DECIMAL(14, 10)), 1e10, TRUE),
 (2, 1, 'y', CAST(NULL AS STRING), CAST(100 AS DECIMAL(14, 10)), 1e-4, FALSE),
 (3, 2, 'x', '', CAST(0 AS DECIMAL(14, 10)), 2e0, CAST(NULL AS BOOLEAN)),
 (4, 2, 'w', 'é', CAST(-0.00000012 AS DECIMAL(14, 10)), CAST(NULL AS DOUBLE), TRUE),
 (5, 3, 'v', CAST(NULL AS STRING), CAST(NULL AS DECIMAL(14, 10)), -25e-2, TRUE)) AS t (id, g, k, s, d, f, b)
JSON_STRING(s)
JSON_STRING(d)
JSON_STRING(f)
JSON_STRING(b)
JSON_STRING(ARRAY[s, k])
JSON_OBJECT('s' VALUE s, 'id' VALUE id, 'f' VALUE f)
JSON_OBJECT(KEY k VALUE s NULL ON NULL)
JSON_OBJECT('s' VALUE s, 'b' VALUE b ABSENT ON NULL)
JSON_OBJECT('inner' VALUE JSON_OBJECT('list' VALUE JSON_ARRAY(id, s)))
JSON_ARRAY(s, d, b)
JSON_ARRAY(s, d, b NULL ON NULL)
JSON_ARRAY(s ABSENT ON NULL)
GROUP BY g
JSON_OBJECTAGG(k VALUE s)
JSON_OBJECTAGG(KEY k VALUE s ABSENT ON NULL)
JSON_OBJECTAGG(k VALUE JSON_ARRAY(id))
JSON_ARRAYAGG(s)
JSON_ARRAYAGG(s NULL ON NULL)
JSON_ARRAYAGG(JSON_OBJECT('id' VALUE id))
SELECT COLLECT(s), JSON_ARRAYAGG(s), JSON_OBJECTAGG(s VALUE s) FROM (VALUES ('b'), ('a')) AS t (s) WHERE s = 'z'
