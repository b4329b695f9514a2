# The indexes of catalog.py, over the data of sample_data.py. Each has the arguments of `create`.
# Without Airflow: ariadne apply indexes.yaml --source-root /data/lake
indexes:
  shop_orders:
    sources: [orders]
    columns: [customer_id, {kind: range, column: order_id}]

  shop_customers:
    sources: [customers]
    columns:
      - {kind: temporal, column: customer_id, timestamp_column: updated_at}
      - {kind: bloom, column: email, fpr: 0.001}

  shop_shipments:
    sources: [shipments]
    exclude: ["**/manifest"]
    columns: [order_id]
