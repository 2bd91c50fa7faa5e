create table "Customer" (id serial primary key, email text not null unique, name varchar(20) not null);
create table "Invoice" (
  id serial primary key,
  number text not null unique,
  total int not null check (total >= 0),
  "customerId" int not null references "Customer"
);
create table accounts (
  id serial primary key,
  email text constraint "UQ_97672ac88f789774dd47f7c8be3" unique,
  handle text constraint "UQ_e12875dfb3b1d92d7d7c5377e22" unique,
  line1 text not null default '',
  line2 text not null default '',
  external uuid,
  age int check (age >= 0),
  born date,
  settings jsonb,
  country varchar(2),
  owner int references "Customer"
);
insert into "Customer" (email, name) values ('first@example.com', 'First');
