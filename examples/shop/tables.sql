CREATE SCHEMA IF NOT EXISTS shop;

CREATE TABLE IF NOT EXISTS shop.customers (
  name        text PRIMARY KEY,
  hook_url    text NOT NULL,
  hook_secret text NOT NULL
);

CREATE TABLE IF NOT EXISTS shop.orders (
  id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer text NOT NULL REFERENCES shop.customers,
  product  text NOT NULL
);
