<!-- The users of the Compose profile `clickhouse`. Their passwords are public: choose your own. -->
<clickhouse>
  <users>
    <shipper>
      <password>demo-shipper</password>
      <profile>default</profile>
      <networks><ip>::/0</ip></networks>
      <grants>
        <query>GRANT SELECT, INSERT, ALTER, OPTIMIZE, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW ON hoofprint.*</query>
      </grants>
    </shipper>
    <reader>
      <password>demo-reader</password>
      <profile>default</profile>
      <networks><ip>::/0</ip></networks>
      <grants>
        <query>GRANT SELECT ON hoofprint.*</query>
        <query>GRANT INSERT ON hoofprint.actions</query>
      </grants>
    </reader>
  </users>
</clickhouse>
