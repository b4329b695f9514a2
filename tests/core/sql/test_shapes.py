"""Each shape gives plain Spark's rows, and reads just these files for each of its references."""

import pytest

ALL = "01234"
O, C, P = "ariadne.orders", "ariadne.customers", "ariadne.prices"  # noqa: E741

FILTERS = {
    f"SELECT * FROM {O} WHERE id = 12": "1",
    f"select o.id from {O} as o where o.place.city = 'c3' or (O.ID between 1 and 2 and note = 'n1')": "03",
    f"SELECT {O}.id, orders.note FROM {O} WHERE {O}.total > 70": "4",
    "SELECT id FROM `ariadne`./* here */ORDERS WHERE id = 900 -- ariadne.nothing": "",
    f"SELECT '{{{O}}}' = '' AS a FROM {O} WHERE array_contains(tags, 't2');": "2",
    f"FROM {O} SELECT count(*) WHERE id < 5": "0",
    f"SELECT id, t FROM {O} LATERAL VIEW explode(tags) e AS t WHERE id = 30": "3",
    f"SELECT customer AS id FROM {O} GROUP BY customer HAVING id = 4": ALL,
    f"SELECT id FROM (SELECT customer AS id, id AS n FROM {O}) WHERE id = 4 AND n > 0": "2",
    f"WITH a AS (SELECT * FROM {O}), b AS (SELECT a.* FROM a WHERE id > 9) SELECT id FROM b WHERE id < 20": "1",
    f"SELECT * FROM (SELECT customer, sum(id) AS id FROM {O} GROUP BY customer) WHERE customer = 2 AND id = 60": "1",
    f"SELECT * FROM (SELECT struct(id + 10 AS id) AS o FROM {O} o) WHERE o.id = 12": ALL,
    f"SELECT id FROM (SELECT * FROM {O} o, (SELECT struct(12 AS id) AS o)) WHERE o.id = 12": ALL,
    f"SELECT * FROM (SELECT customer, count(*) FROM {O} GROUP BY ROLLUP(customer)) WHERE customer = 2": "1",
    f"SELECT * FROM (SELECT id, explode(tags) AS t, count(*) AS n FROM {O} GROUP BY 1, tags) WHERE id = 13": "1",
    f"SELECT * FROM (SELECT *, rank() OVER (PARTITION BY customer ORDER BY id DESC) AS r FROM {O}) "
    "WHERE r = 1 AND customer = 2 AND id < 5": "1",
    f"SELECT * FROM (SELECT id, count(*) OVER (PARTITION BY id) a, count(*) OVER () b FROM {O}) WHERE id = 2": ALL,
    f"WITH a AS (SELECT id FROM {C}), b AS (TABLE a) SELECT * FROM a, b WHERE a.id = 1": ALL,
    f"WITH a AS (SELECT id FROM {C}) SELECT * FROM a, IDENTIFIER('a') b WHERE a.id = 1": ALL,
    f"SELECT id FROM {C} WHERE id = 1 | 2 AND name = 'c' || left('3', 1)": "1",
    f"SELECT * FROM (SELECT id, rank() OVER (ORDER BY id) AS r FROM {O}) WHERE id = 12": ALL,
    f"SELECT * FROM (SELECT id FROM {O} ORDER BY id LIMIT 3) WHERE id = 12": ALL,
    f"SELECT * FROM (SELECT customer, id FROM {O}) AS t(id, customer) WHERE id = 4": ALL,
    f"SELECT * FROM (SELECT * EXCEPT (id), customer AS id FROM {O}) WHERE id = 4": ALL,
    f"SELECT * FROM {C} AS t(name, id) WHERE id = 'c4'": ALL,
    f"WITH a AS (SELECT id FROM {O}) SELECT * FROM a WHERE id = 1 UNION SELECT * FROM a WHERE id = 44": ALL,
    f"SELECT id FROM {O} WHERE id = 1 UNION ALL SELECT id FROM {O} WHERE id = 44": "0 4",
    f"SELECT (SELECT max(id) FROM {O} WHERE id < 15) AS a FROM {C} WHERE id = 9": "01 4",
    f"SELECT count(*) FROM {O} TABLESAMPLE (100 PERCENT) WHERE id = 1": ALL,
    f"SELECT * FROM {C} PIVOT (max(id) FOR name IN ('c1' AS id)) WHERE id = 1": ALL,
    f"TABLE {C}": ALL,
    f"FROM {C} |> WHERE customers.id = 1 |> JOIN {O} AS o USING (id) |> SELECT name, o.note": f"{ALL} {ALL}",
}
JOINS = {
    f"SELECT * FROM {O} o JOIN keys ON o.id = k": "02",
    f"SELECT /*+ BROADCAST(x) */ o.id, x.* FROM keys x, {O} o WHERE x.k = o.id AND x.tag = 'a'": "0",
    f"SELECT count(*) FROM keys x JOIN {O} o ON o.id = x.k + 10 AND upper(x.tag) LIKE 'A%'": "1",
    f"SELECT id FROM {O} JOIN (SELECT '012' AS k) ON id = k": "1",
    f"SELECT * FROM {O} JOIN wanted USING (id) WHERE id > 20": "4",
    f"SELECT * FROM wanted NATURAL LEFT JOIN {O}": "14",
    f"SELECT o.id FROM {O} o JOIN VALUES (1, 0), (22, 0) AS v(a, b) ON o.id = a AND o.customer = b": "0",
    f"SELECT o.id FROM range(19, 21) r JOIN ({O} o JOIN {C} c ON c.id = o.customer) ON r.id = o.id": f"12 {ALL}",
    f"SELECT k, id FROM keys x LEFT JOIN {O} o ON id = k AND x.tag = 'a' AND id > 15": "2",
    f"SELECT k, id FROM {O} RIGHT JOIN keys ON id = k": "02",
    f"SELECT k FROM keys ANTI JOIN {O} ON id = k": "02",
    f"SELECT id FROM {O} LEFT SEMI JOIN keys ON id = k": "02",
    f"SELECT id, k FROM {O} LEFT JOIN keys ON id = k AND id = 3": ALL,
    f"SELECT id FROM {O} LEFT ANTI JOIN keys ON id = k": ALL,
    f"SELECT id, k FROM {O} FULL JOIN keys ON id = k": ALL,
    f"SELECT id, k FROM {O} FULL JOIN keys ON id = k WHERE id < 5": "0",
    f"SELECT id, name FROM {C} FULL JOIN wanted USING (id) WHERE id = 12 OR id = 1": ALL,
    f"SELECT k FROM keys LEFT JOIN {O} ON id + 0 = k WHERE nvl(customer, -1) % 2 = 7 OR id IS NULL": ALL,
    f"SELECT k FROM keys LEFT JOIN {O} ON id + 0 = k + 1 WHERE nvl(customer, -1) % 2 = -1": ALL,
    f"SELECT o.id FROM wanted w LEFT JOIN keys x ON w.id = k JOIN {O} o ON o.id = nvl(x.k, 33)": ALL,
    f"SELECT o.id FROM {O} o LEFT JOIN keys x ON o.id = k WHERE x.tag IS NULL": ALL,
    f"SELECT id, k FROM {O} JOIN keys ON customer <=> k": ALL,
    f"SELECT id, k FROM {O} JOIN keys ON id = k OR total = k": ALL,
    f"SELECT id FROM {O} WHERE id IN (SELECT k FROM keys WHERE k > 5)": "2",
    f"SELECT id FROM {O} WHERE (id, customer) IN (SELECT k, 5L FROM keys)": "2",
    f"SELECT k FROM keys WHERE k IN (SELECT id FROM {O}) AND tag = 'a'": "0",
    f"SELECT k FROM keys WHERE (k IN (SELECT customer FROM {O})) IS NULL": ALL,
    f"SELECT k FROM keys WHERE k IN (SELECT id FROM {O} ORDER BY id LIMIT 12)": ALL,
    f"SELECT note FROM {O} WHERE (SELECT max(id) FROM {C}) = customer": f"4 {ALL}",
    f"WITH keys AS (SELECT 7 AS k) SELECT id FROM {C} JOIN (TABLE keys) x ON id = x.k": ALL,
    f"SELECT id FROM {O} WHERE id NOT IN (SELECT id FROM wanted)": ALL,
    f"SELECT id FROM {O} WHERE id IN (SELECT k FROM keys WHERE k > customer)": ALL,
    f"SELECT id FROM {O} o WHERE EXISTS (SELECT 1 FROM keys x WHERE k = o.id AND x.tag = 'a')": "0",
    f"SELECT id FROM {O} o WHERE EXISTS (SELECT count(*) FROM keys WHERE k = o.id)": ALL,
    f"SELECT id FROM {O} o WHERE NOT EXISTS (SELECT 1 FROM keys WHERE k = o.id)": ALL,
    f"SELECT k FROM keys WHERE NOT EXISTS (SELECT 1 FROM {O} WHERE id = k) AND k > 5": "2",
    f"SELECT (SELECT max(total) FROM {O} o WHERE o.id = w.id) AS m FROM wanted w": "14",
    f"SELECT * FROM wanted w, LATERAL (SELECT note FROM {O} o WHERE o.id = w.id AND o.id < 20)": "01",
    f"WITH x AS (SELECT k FROM keys), y AS (SELECT k + 10 AS k FROM x) SELECT id FROM {O} JOIN y ON id = k": "13",
    f"WITH keys AS (SELECT 44 AS k) SELECT id FROM {O} JOIN keys ON id = k UNION ALL SELECT k FROM keys": "4",
    f"WITH a AS (SELECT id, note FROM {O}) SELECT note FROM a JOIN keys ON id = k": "02",
    f"WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 9 FROM r WHERE n < 9) "
    f"SELECT n FROM {O}, r WHERE id = n": ALL,
    f"SELECT name FROM {C} c JOIN {O} o ON c.id = o.customer WHERE o.id = 22": "2 2",
    f"SELECT o.id FROM {O} o JOIN {C} c ON c.id = o.customer WHERE name = 'c7'": f"3 {ALL}",
    f"SELECT name FROM {C} c, {O} o, keys WHERE c.id = customer AND o.id = k": "02 02",
    f"SELECT a.id, b.id FROM {O} a JOIN {O} b ON b.id = a.customer WHERE a.id = 44": "4 0",
    f"SELECT name FROM {C} WHERE id IN (SELECT customer FROM {O} WHERE id = 35)": "3 3",
    f"SELECT name FROM {C} c JOIN (SELECT * FROM {O}) o ON c.id = o.customer WHERE c.id = 2": "1 1",
}
TEMPORAL = {
    f"SELECT * FROM {P}": "012",
    f"SELECT * FROM {P} WHERE id = 3": "1",
    f"SELECT * FROM {P} WHERE id = 3 AND price = 10": "1",
    f"SELECT * FROM {P} WHERE price = 40": "2",
    f"SELECT * FROM {P} WHERE price = 30": "0",
    f"SELECT * FROM {P} WHERE shop = 'x'": "012",
    f"SELECT * FROM keys LEFT JOIN {P} ON id = k": "12",
    f"SELECT * FROM (SELECT 11L AS p) LEFT JOIN {P} ON price = p": "1",
    f"SELECT o.id FROM {O} o JOIN {P} p USING (id) WHERE price = 50": "4 2",
}
SHAPES = FILTERS | JOINS | TEMPORAL


@pytest.mark.parametrize("query", SHAPES)
def test_shape(shop, query):
    if "RECURSIVE" in query and shop.catalog.spark.version < "4.1":
        pytest.skip("Spark runs recursive CTEs from 4.1 on.")
    plain = query.replace("`ariadne`./* here */", "").replace("ariadne.", "")
    assert " ".join(shop.check(query, plain=plain)) == SHAPES[query]


@pytest.mark.parametrize(
    ("query", "table", "files"),
    [
        ("SELECT id, tag FROM {} o WHERE tag = 't1'", "tagged", "1"),
        ("SELECT * FROM {} o WHERE o.tag IN ('t1', 't2') AND id > 19", "tagged", "2"),
        ("SELECT o.id FROM {} o JOIN (SELECT 't3' AS tag) USING (tag)", "tagged", "3"),
        ("FROM {} o |> SELECT id, o.tag", "tagged", ALL),
        ("FROM {} o |> JOIN keys ON id = k |> SELECT id, tag", "orders", ALL),
        ("SELECT count(tag) FROM {} o", "tagged", ALL),
        ("SELECT * FROM {} o WHERE id < 3", "orders", "0"),
        ("SELECT id, tag FROM {} o JOIN keys ON id = k", "orders", "02"),
        ("SELECT note AS tag FROM {} o ORDER BY tag", "orders", ALL),
        ("SELECT id FROM {} o WHERE exists(tags, TAG -> tag = 'a')", "orders", ALL),
        ("SELECT id, tag FROM {} o LATERAL VIEW explode(tags) e AS tag WHERE tag = 't1'", "orders", ALL),
        ("SELECT id FROM {} o WHERE id IN (SELECT k FROM keys WHERE tag = 'b')", "orders", "02"),
    ],
)
def test_only_naming_an_exploded_column_explodes(shop, query, table, files):
    assert shop.check(query.format(O), plain=query.format(table)) == [files]
