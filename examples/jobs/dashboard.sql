-- Keeps two tables of a dashboard current while orders are placed, changed and deleted.
-- The same file runs on Flink, in a Fluss catalog.
USE shop;

CREATE TABLE IF NOT EXISTS orders (
  order_id BIGINT,
  customer STRING,
  amount DECIMAL(10, 2),
  status STRING,
  PRIMARY KEY (order_id) NOT ENFORCED
);

CREATE TABLE IF NOT EXISTS totals (
  status STRING,
  orders BIGINT,
  customers BIGINT,
  revenue DECIMAL(38, 2),
  PRIMARY KEY (status) NOT ENFORCED
);

CREATE TABLE IF NOT EXISTS best_customers (
  place BIGINT,
  customer STRING,
  spent DECIMAL(38, 2),
  PRIMARY KEY (place) NOT ENFORCED
);

EXECUTE STATEMENT SET BEGIN
  INSERT INTO totals
  SELECT status, count(*), count(DISTINCT customer), sum(amount) FROM orders GROUP BY status;

  INSERT INTO best_customers
  SELECT place, customer, spent
  FROM (
    SELECT *, row_number() OVER (ORDER BY spent DESC, customer) AS place
    FROM (SELECT customer, sum(amount) AS spent FROM orders GROUP BY customer)
  )
  WHERE place <= 3;
END;
