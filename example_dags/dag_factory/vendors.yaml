yaml_acme:
  schedule:
    - &acme
      __type__: airflow.sdk.Asset
      name: yaml_acme
  tasks:
    - task_id: files
      operator: airflow_provider_sensors.FileRequestSensor
      path: $AIRFLOW_HOME/yaml_vendors/acme
      pattern: "*.json"
      asset: *acme
      watch: true
      expect_by: "0 7 * * 1-5"
      on_alert:
        __type__: airflow.providers.smtp.notifications.smtp.SmtpNotifier
        smtp_conn_id: mail
        to: sales@example.org
        subject: "acme: {{ alert.kind }}"
        html_content: "{{ alert.message | e }}"
    - task_id: load
      operator: airflow.providers.standard.operators.python.PythonOperator
      python_callable: vendor_tasks.load
      dependencies: [files]
      expand:
        op_kwargs: files.output
