PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE programs (
  id INTEGER PRIMARY KEY,
  text TEXT NOT NULL UNIQUE);
INSERT INTO programs VALUES(1,replace('kernel;product;[M;K;N;]\ninput;A;bf16;[M;K;]0;none;\ninput;B;bf16;[N;K;]0;none;\ninput;scale;f32;[]0;0x1p-1;\noutput;C;bf16;[M;N;]0;none;\ntensor;A;bf16;[M;K;]\ntensor;B;bf16;[N;K;]\ntensor;C;bf16;[M;N;]\nindex;m;M;\nindex;n;N;\nindex;k;K;\nf32;constant;0x1p-1;\nf32;scalar;2;\ni64;index;0;\ni64;index;2;\nbf16;read;0;[2;3;]none;\nf32;cast;4;\ni64;index;1;\ni64;index;2;\nbf16;read;1;[6;7;]none;\nf32;cast;8;\nf32;apply;mul;[5;9;]\nf32;reduce;sum;[2;]none;10;\nf32;apply;mul;[1;11;]\nf32;apply;mul;[0;12;]\nf32;constant;0x1p+0;\nf32;constant;0x1.6a09e6p-1;\nf32;apply;mul;[12;15;]\nf32;apply;erf;[16;]\nf32;apply;add;[14;17;]\nf32;apply;mul;[13;18;]\nbf16;cast;19;\nstage;\nequation;2;[0;1;]20;\n','\n',char(10)));
INSERT INTO programs VALUES(2,'launch equation i0 i1; erf i0+i1; read bf16[i0 i2*]; read bf16[i1 i2*]; reduce i2; sum bf16 bf16; write bf16[i0 i1*]');
INSERT INTO programs VALUES(3,replace('kernel;attention;[M;K;N;]\ninput;Q;bf16;[M;K;]0;none;\ninput;X;bf16;[N;K;]0;none;\ninput;V;bf16;[N;K;]0;none;\noutput;O;bf16;[M;K;]0;none;\ntensor;Q;bf16;[M;K;]\ntensor;X;bf16;[N;K;]\ntensor;V;bf16;[N;K;]\ntensor;O;bf16;[M;K;]\ntensor;p;f32;[M;N;]\nindex;i;M;\nindex;j;N;\nindex;d;K;\nindex;i;M;\nindex;d;K;\nindex;j;N;\ni64;index;1;\ni64;index;0;\nbool;apply;le;[0;1;]\ni64;index;0;\ni64;index;2;\nbf16;read;0;[3;4;]none;\nf32;cast;5;\ni64;index;1;\ni64;index;2;\nbf16;read;1;[7;8;]none;\nf32;cast;9;\nf32;apply;mul;[6;10;]\nf32;reduce;sum;[2;]none;11;\ni64;size;K;\nf32;cast;13;\nf32;apply;sqrt;[14;]\nf32;apply;div;[12;15;]\nf32;softmax;1;2;16;\ni64;index;3;\ni64;index;5;\nf32;read;4;[18;19;]none;\nbf16;cast;20;\nf32;cast;21;\ni64;index;5;\ni64;index;4;\nbf16;read;2;[23;24;]none;\nf32;cast;25;\nf32;apply;mul;[22;26;]\nf32;reduce;sum;[5;]none;27;\nbf16;cast;28;\nstage;\nequation;4;[0;1;]17;\nstage;\nequation;3;[3;4;]29;\n','\n',char(10)));
INSERT INTO programs VALUES(4,'launch equation i0 i1; exp2 i0; exp2 i0+i2; max f32 where 1 of i0+i2; read bf16[i0 i3*]; read bf16[i2 i1*]; read bf16[i2 i3*]; reduce i2; reduce i3; sum bf16 bf16; sum bf16 bf16 where 1 of i0+i2; sum f32 where 1 of i0+i2; write bf16[i0 i1*]');
INSERT INTO programs VALUES(5,replace('kernel;rows;[M;N;]\ninput;x;f32;[M;N;]0;none;\noutput;y;f32;[M;]0;none;\noutput;at;i32;[M;]0;none;\ntensor;x;f32;[M;N;]\ntensor;y;f32;[M;]\ntensor;at;i32;[M;]\nindex;i;M;\nindex;j;N;\nindex;j;N;\nindex;j;N;\nindex;j;N;\nindex;i;M;\nindex;j;N;\nindex;j;N;\ni64;index;0;\ni64;index;1;\nf32;read;0;[0;1;]none;\nf32;reduce;mean;[1;]none;2;\ni64;index;0;\ni64;index;2;\nf32;read;0;[4;5;]none;\nf32;reduce;prod;[2;]none;6;\nf32;apply;add;[3;7;]\ni64;index;0;\ni64;index;3;\nf32;read;0;[9;10;]none;\nf32;reduce;max;[3;]none;11;\nf32;apply;add;[8;12;]\ni64;index;0;\ni64;index;4;\nf32;read;0;[14;15;]none;\nf32;reduce;min;[4;]none;16;\nf32;apply;sub;[13;17;]\ni64;index;5;\ni64;index;6;\nf32;read;0;[19;20;]none;\ni32;reduce;argmax;[6;]none;21;\ni64;index;5;\ni64;index;7;\nf32;read;0;[23;24;]none;\ni32;reduce;argmin;[7;]none;25;\ni32;apply;sub;[22;26;]\nstage;\nequation;1;[0;]18;\nstage;\nequation;2;[5;]27;\n','\n',char(10)));
INSERT INTO programs VALUES(6,'launch equation i0; max f32; max i64; max i64; min f32; prod f32; read f32[i0 i1*]; reduce i1; sum f32; write f32[i0*]; write i32[i0*]');
INSERT INTO programs VALUES(7,replace('kernel;functions;[N;]\ninput;x;f32;[N;]0;none;\ninput;n;i32;[2 * N + 1;]0;none;\noutput;y;f32;[N;]0;none;\ntensor;x;f32;[N;]\ntensor;n;i32;[2 * N + 1;]\ntensor;y;f32;[N;]\ntensor;v;f32;[N;]\nindex;i;N;\nindex;i;N;\ni64;index;0;\nf32;read;0;[0;]none;\nf32;apply;abs;[1;]\nf32;constant;0x1p+0;\nf32;constant;0x1p+1;\nf32;apply;max;[2;3;]\nf32;apply;min;[5;4;]\ni64;index;1;\nf32;read;0;[7;]none;\nbool;apply;isnan;[8;]\ni64;index;1;\ni64;constant;3;\nbool;apply;ne;[10;11;]\ni64;index;1;\nf32;read;0;[13;]none;\nf32;constant;0x1p+0;\nbool;apply;lt;[14;15;]\nbool;apply;and;[12;16;]\nbool;apply;or;[9;17;]\ni64;index;1;\nf32;read;3;[19;]none;\nf32;apply;neg;[20;]\nf32;apply;exp;[21;]\nf32;apply;exp2;[20;]\nf32;apply;add;[22;23;]\nf32;apply;log;[20;]\nf32;apply;add;[24;25;]\nf32;apply;log2;[20;]\nf32;apply;add;[26;27;]\nf32;apply;log1p;[20;]\nf32;apply;add;[28;29;]\nf32;apply;sqrt;[20;]\nf32;apply;add;[30;31;]\nf32;apply;rsqrt;[20;]\nf32;apply;add;[32;33;]\nf32;apply;mul;[20;20;]\nf32;apply;mul;[35;20;]\nf32;apply;add;[34;36;]\ni64;index;1;\nf32;read;3;[38;]none;\nf32;apply;sin;[39;]\nf32;apply;cos;[39;]\nf32;apply;add;[40;41;]\nf32;apply;tanh;[39;]\nf32;apply;add;[42;43;]\nf32;apply;floor;[39;]\nf32;apply;add;[44;45;]\nf32;apply;ceil;[39;]\nf32;apply;add;[46;47;]\nf32;apply;round;[39;]\nf32;apply;add;[48;49;]\ni64;constant;2;\ni64;index;1;\ni64;apply;mul;[51;52;]\ni32;read;1;[53;]none;\ni32;apply;not;[54;]\ni32;apply;popcount;[55;]\ni32;constant;2;\ni32;apply;shl;[56;57;]\ni32;constant;1;\ni32;apply;shr;[54;59;]\ni32;constant;5;\ni32;apply;and;[60;61;]\ni32;apply;xor;[62;54;]\ni32;apply;or;[58;63;]\ni32;constant;3;\ni32;apply;floordiv;[64;65;]\ni32;constant;7;\ni32;apply;mod;[66;67;]\nf32;cast;68;\nf32;apply;add;[50;69;]\nf32;apply;select;[18;37;70;]\nstage;\nequation;3;[0;]6;\nstage;\nequation;2;[1;]71;\n','\n',char(10)));
INSERT INTO programs VALUES(8,'launch cos i0; equation i0; exp i0; exp2 i0; log i0; log1p i0; log2 i0; read f32[i0*]; read i32[i0*]; rsqrt i0; sin i0; sqrt i0; tanh i0; write f32[i0*]');
INSERT INTO programs VALUES(9,replace('kernel;distance;[M;N;K;]\ninput;a;u8;[M;N;]0;none;\ninput;b;u8;[M;K;]0;none;\noutput;least;i32;[M;]0;none;\ntensor;a;u8;[M;N;]\ntensor;b;u8;[M;K;]\ntensor;least;i32;[M;]\ntensor;d;i32;[M;N;K;]\nindex;m;M;\nindex;i;N;\nindex;j;K;\nindex;m;M;\ni64;index;0;\ni64;index;1;\ni64;constant;1;\ni64;apply;sub;[1;2;]\ni64;index;2;\ni64;index;2;\ni64;constant;1;\ni64;apply;add;[5;6;]\ni32;cast;7;\ni32;read;3;[0;3;4;]8;\ni32;constant;1;\ni32;apply;add;[9;10;]\ni64;index;0;\ni64;index;1;\ni64;index;2;\ni64;constant;1;\ni64;apply;sub;[14;15;]\ni64;index;1;\ni64;constant;1;\ni64;apply;add;[17;18;]\ni32;cast;19;\ni32;read;3;[12;13;16;]20;\ni32;constant;1;\ni32;apply;add;[21;22;]\ni64;index;0;\ni64;index;1;\ni64;constant;1;\ni64;apply;sub;[25;26;]\ni64;index;2;\ni64;constant;1;\ni64;apply;sub;[28;29;]\ni64;index;1;\ni64;index;2;\ni64;apply;max;[31;32;]\ni32;cast;33;\ni32;read;3;[24;27;30;]34;\ni64;index;0;\ni64;index;1;\nu8;read;0;[36;37;]none;\ni32;cast;38;\ni64;index;0;\ni64;index;2;\nu8;read;1;[40;41;]none;\ni32;cast;42;\nbool;apply;ne;[39;43;]\ni32;cast;44;\ni32;apply;add;[35;45;]\ni32;apply;min;[11;23;]\ni32;apply;min;[47;46;]\ni64;index;3;\ni64;size;N - 1;\ni64;size;K - 1;\ni32;read;3;[49;50;51;]none;\nstage;\nsweep;1;0;\nsweep;2;0;\nequation;3;[0;1;2;]48;\nstage;\nequation;2;[3;]52;\n','\n',char(10)));
INSERT INTO programs VALUES(10,'launch equation i0 i1 i2; equation i3; max i32 where 2 of i4+i5; read i32[i0 i1 i2*]; read i32[i0 i1 i2*]; read i32[i0 i1 i2*]; read i32[i3 i4 i5*]; read u8[i0 i1*]; read u8[i0 i2*]; recurrence; reduce i4 i5; write i32[i0 i1 i2*]; write i32[i3*]');
INSERT INTO programs VALUES(11,'launch equation i0; read i32[i0*]; write i32[i0*]');
INSERT INTO programs VALUES(12,replace('kernel;histogram;[N;K;]\ninput;x;u8;[N;]0;none;\noutput;count;i32;[K;]0;none;\ntensor;x;u8;[N;]\ntensor;count;i32;[K;]\nindex;b;K;\nindex;i;N;\ni64;index;1;\nu8;read;0;[0;]none;\ni32;cast;1;\ni64;index;0;\ni32;cast;3;\nbool;apply;eq;[2;4;]\ni64;constant;1;\ni64;reduce;sum;[1;]5;6;\ni32;cast;7;\nstage;\nequation;1;[0;]8;\n','\n',char(10)));
INSERT INTO programs VALUES(13,'launch equation i0; write i32[i0*]');
INSERT INTO programs VALUES(14,'launch equation i0; read u8[i0*]; scatter; write i32[i0*]');
CREATE TABLE cases (
  id INTEGER PRIMARY KEY,
  program_id INTEGER NOT NULL REFERENCES programs,
  bucket TEXT NOT NULL, layout TEXT NOT NULL, flags TEXT NOT NULL,
  arch TEXT NOT NULL, card TEXT NOT NULL, sm_count INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  UNIQUE (program_id, bucket, layout, flags, arch, card, sm_count));
INSERT INTO cases VALUES(1,1,'M=128 K=64 N=128','dense','','sm_90a','Heddle emulator',4,'product');
INSERT INTO cases VALUES(2,2,'i0=128 i1=128 i2=64','','','sm_90a','Heddle emulator',4,'product');
INSERT INTO cases VALUES(3,3,'M=128 K=64 N=128','dense','','sm_90a','Heddle emulator',4,'attention');
INSERT INTO cases VALUES(4,4,'i0=128 i1=64 i2=128 i3=64','','','sm_90a','Heddle emulator',4,'attention');
INSERT INTO cases VALUES(5,5,'M=16 N=256','dense','','sm_90a','Heddle emulator',4,'rows');
INSERT INTO cases VALUES(6,6,'i0=16 i1=256','','','sm_90a','Heddle emulator',4,'rows');
INSERT INTO cases VALUES(7,7,'N=1024','dense','','sm_90a','Heddle emulator',4,'functions');
INSERT INTO cases VALUES(8,8,'i0=1024','','','sm_90a','Heddle emulator',4,'functions');
INSERT INTO cases VALUES(9,9,'M=8 N=32 K=32','dense','','sm_90a','Heddle emulator',4,'distance');
INSERT INTO cases VALUES(10,10,'i0=8 i1=32 i2=32 i3=8 i4=32 i5=32','','','sm_90a','Heddle emulator',4,'distance');
INSERT INTO cases VALUES(11,11,'i0=8','','','sm_90a','Heddle emulator',4,'distance');
INSERT INTO cases VALUES(12,12,'N=4096 K=64','dense','','sm_90a','Heddle emulator',4,'histogram');
INSERT INTO cases VALUES(13,13,'i0=64','','','sm_90a','Heddle emulator',4,'histogram');
INSERT INTO cases VALUES(14,14,'i0=4096','','','sm_90a','Heddle emulator',4,'histogram');
CREATE TABLE results (
  case_id INTEGER NOT NULL REFERENCES cases,
  objective TEXT NOT NULL, configuration TEXT NOT NULL, sizes TEXT NOT NULL,
  seconds REAL NOT NULL, default_seconds REAL NOT NULL,
  joules REAL NOT NULL, default_joules REAL NOT NULL,
  tried INTEGER NOT NULL, legal INTEGER NOT NULL, budget_seconds REAL NOT NULL,
  created INTEGER NOT NULL,
  PRIMARY KEY (case_id, objective));
INSERT INTO results VALUES(2,'time','tile=128x32x64 warps=4 stages=7 cluster=1x1 group=1 mma=wgmma copy=tma swap=1 pingpong=0 persistent=1 chain=1 evict=normal','i0=128 i1=128 i2=64',0.00025999999046325683723,0.00025999999046325683723,0.0,0.0,54,305,6.0,1798351192);
INSERT INTO results VALUES(1,'time','tile=128x32x64 warps=4 stages=7 cluster=1x1 group=1 mma=wgmma copy=tma swap=1 pingpong=0 persistent=1 chain=1 evict=normal','M=128 K=64 N=128',0.00025999999046325683723,0.00025999999046325683723,0.0,0.0,54,305,6.0,1798351192);
INSERT INTO results VALUES(4,'time','tile=64x64x128 warps=4 stages=2 cluster=2x1 group=1 mma=wgmma copy=tma swap=0 pingpong=0 persistent=1 chain=1 evict=normal overlap=1','i0=128 i1=64 i2=128 i3=64',0.00025999999046325683723,0.00048400001525878902494,0.0,0.0,61,301,6.0,1798351197);
INSERT INTO results VALUES(3,'time','tile=64x64x128 warps=4 stages=2 cluster=2x1 group=1 mma=wgmma copy=tma swap=0 pingpong=0 persistent=1 chain=1 evict=normal overlap=1','M=128 K=64 N=128',0.00025999999046325683723,0.00048400001525878902494,0.0,0.0,61,301,6.0,1798351197);
INSERT INTO results VALUES(6,'time','tile=1x256 warps=4 cluster=1x1 chain=1 evict=normal','i0=16 i1=256',0.00022800000508626302054,0.00035600001017252599563,0.0,0.0,30,30,6.0,1798351198);
INSERT INTO results VALUES(5,'time','tile=1x256 warps=4 cluster=1x1 chain=1 evict=normal','M=16 N=256',0.00022800000508626302054,0.00035600001017252599563,0.0,0.0,30,30,6.0,1798351198);
INSERT INTO results VALUES(8,'time','tile=1x64 warps=4 cluster=1x1 chain=1 evict=normal','i0=1024',0.00022800000508626302054,0.00035599999957614474705,0.0,0.0,18,18,6.0,1798351199);
INSERT INTO results VALUES(7,'time','tile=1x64 warps=4 cluster=1x1 chain=1 evict=normal','N=1024',0.00022800000508626302054,0.00035599999957614474705,0.0,0.0,18,18,6.0,1798351199);
INSERT INTO results VALUES(10,'time','tile=8x4 warps=4 group=1 pack=1','i0=8 i1=32 i2=32 i3=8 i4=32 i5=32',0.00045600001017252609529,0.00045600001017252609529,0.0,0.0,18,18,6.0,1798351199);
INSERT INTO results VALUES(11,'time','tile=1x8 warps=4 cluster=1x1 chain=1 evict=normal','i0=8',0.00045600001017252609529,0.00045600001017252609529,0.0,0.0,18,18,6.0,1798351199);
INSERT INTO results VALUES(9,'time','1.tile=8x4 1.warps=4 1.group=1 1.pack=1 2.tile=1x8 2.warps=4 2.cluster=1x1 2.chain=1 2.evict=normal','M=8 N=32 K=32',0.00045600001017252609529,0.00045600001017252609529,0.0,0.0,18,18,6.0,1798351199);
INSERT INTO results VALUES(13,'time','tile=1x32 warps=4 cluster=1x1 chain=1 evict=normal','i0=64',0.00058399999141693116622,0.00058399999141693116622,0.0,0.0,30,30,6.0,1798351200);
INSERT INTO results VALUES(14,'time','tile=8x1 warps=8 cluster=1x1 bins=shared','i0=4096',0.00058399999141693116622,0.00058399999141693116622,0.0,0.0,30,30,6.0,1798351200);
INSERT INTO results VALUES(12,'time','1.tile=1x32 1.warps=4 1.cluster=1x1 1.chain=1 1.evict=normal 2.tile=8x1 2.warps=8 2.cluster=1x1 2.bins=shared','N=4096 K=64',0.00058399999141693116622,0.00058399999141693116622,0.0,0.0,30,30,6.0,1798351200);
CREATE TABLE measurements (
  id INTEGER PRIMARY KEY,
  case_id INTEGER NOT NULL REFERENCES cases,
  objective TEXT NOT NULL, sizes TEXT NOT NULL, compiler TEXT NOT NULL,
  launch INTEGER NOT NULL, configuration TEXT NOT NULL,
  outcome TEXT NOT NULL, message TEXT NOT NULL,
  seconds REAL NOT NULL, joules REAL NOT NULL, relative REAL NOT NULL,
  predicted_seconds REAL NOT NULL, at_seconds REAL NOT NULL,
  created INTEGER NOT NULL,
  UNIQUE (case_id, objective, sizes, compiler, created, at_seconds, launch, configuration));
INSERT INTO measurements VALUES(1,1,'time','M=128 K=64 N=128','2d7128204a962ab4',0,'tile=64x64x64 warps=4 stages=8 cluster=1x1 group=1 mma=wgmma copy=tma swap=0 pingpong=0 persistent=1 chain=1 evict=normal','ok','',0.00025999999046325683723,0.0,1.0,4.1396959001837954502e-06,0.3514640829998825211,1798351187);
INSERT INTO measurements VALUES(62,1,'time','M=128 K=64 N=128','2d7128204a962ab4',-1,'tile=64x64x64 warps=4 stages=8 cluster=1x1 group=1 mma=wgmma copy=tma swap=0 pingpong=0 persistent=1 chain=1 evict=normal','ok','',0.00025999999046325683723,0.0,1.0,0.0,4.8242784679998749197,1798351192);
INSERT INTO measurements VALUES(63,3,'time','M=128 K=64 N=128','2d7128204a962ab4',0,'tile=128x64x128 warps=8 stages=3 cluster=1x1 group=1 mma=wgmma copy=tma swap=0 pingpong=1 persistent=1 chain=1 evict=normal overlap=1','ok','',0.00048400001525878907915,0.0,1.0,4.4527754209211222262e-06,0.26980727699992712587,1798351192);
INSERT INTO measurements VALUES(131,3,'time','M=128 K=64 N=128','2d7128204a962ab4',-1,'tile=128x64x128 warps=8 stages=3 cluster=1x1 group=1 mma=wgmma copy=tma swap=0 pingpong=1 persistent=1 chain=1 evict=normal overlap=1','ok','',0.00048400001525878902494,0.0,1.0,0.0,4.8268238460000247869,1798351197);
INSERT INTO measurements VALUES(132,5,'time','M=16 N=256','2d7128204a962ab4',0,'tile=1x256 warps=8 cluster=1x1 chain=1 evict=normal','ok','',0.00035600001017252599563,0.0,1.0,3.5704815093331174133e-06,0.16474188500001218926,1798351197);
INSERT INTO measurements VALUES(169,5,'time','M=16 N=256','2d7128204a962ab4',-1,'tile=1x256 warps=8 cluster=1x1 chain=1 evict=normal','ok','',0.00035600001017252599563,0.0,1.0,0.0,0.78973181800006386765,1798351198);
INSERT INTO measurements VALUES(170,7,'time','N=1024','2d7128204a962ab4',0,'tile=1x256 warps=8 cluster=1x1 chain=1 evict=normal','ok','',0.00035600001017252599563,0.0,1.0,3.2369653506266866174e-06,0.14092599600007815752,1798351198);
INSERT INTO measurements VALUES(194,7,'time','N=1024','2d7128204a962ab4',-1,'tile=1x256 warps=8 cluster=1x1 chain=1 evict=normal','ok','',0.00035599999957614474705,0.0,1.0,0.0,0.85096182100005535176,1798351199);
INSERT INTO measurements VALUES(195,9,'time','M=8 N=32 K=32','2d7128204a962ab4',0,'1.tile=8x4 1.warps=4 1.group=1 1.pack=0','ok','',0.00045599999427795414111,0.0,1.0,6.6649032258064520987e-06,0.098835744999860253301,1798351199);
INSERT INTO measurements VALUES(218,9,'time','M=8 N=32 K=32','2d7128204a962ab4',-1,'1.tile=8x4 1.warps=4 1.group=1 1.pack=0 2.tile=1x8 2.warps=4 2.cluster=1x1 2.chain=1 2.evict=normal','ok','',0.00045600001017252609529,0.0,1.0,0.0,0.29947199799994450586,1798351199);
INSERT INTO measurements VALUES(219,12,'time','N=4096 K=64','2d7128204a962ab4',0,'1.tile=1x64 1.warps=4 1.cluster=1x1 1.chain=1 1.evict=normal','ok','',0.00058399999141693116622,0.0,1.0,3.1113684739079785165e-06,0.15794248299994251283,1798351199);
INSERT INTO measurements VALUES(256,12,'time','N=4096 K=64','2d7128204a962ab4',-1,'1.tile=1x64 1.warps=4 1.cluster=1x1 1.chain=1 1.evict=normal 2.tile=8x1 2.warps=8 2.cluster=1x1 2.bins=shared','ok','',0.00058399999141693116622,0.0,1.0,0.0,0.89033524499996019585,1798351200);
CREATE TABLE kernels (
  id INTEGER PRIMARY KEY,
  key_hash INTEGER NOT NULL, checksum INTEGER NOT NULL,
  bytes INTEGER NOT NULL, last_used INTEGER NOT NULL,
  compiler TEXT NOT NULL, assembler TEXT NOT NULL,
  key TEXT NOT NULL, configuration TEXT NOT NULL, plan TEXT NOT NULL, image BLOB NOT NULL);
CREATE TABLE rates (
  card TEXT NOT NULL, sm_count INTEGER NOT NULL, name TEXT NOT NULL, value REAL NOT NULL,
  created INTEGER NOT NULL,
  PRIMARY KEY (card, sm_count, name));
CREATE INDEX kernels_by_key ON kernels (key_hash);
COMMIT;
PRAGMA application_id = 1214604396;
PRAGMA user_version = 1;
