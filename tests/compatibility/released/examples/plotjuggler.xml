<?xml version='1.0' encoding='UTF-8'?>
<root>
 <tabbed_widget parent="main_window" name="Main Window">
  <Tab containers="1" tab_name="Continuum robot">
   <Container>
    <DockSplitter orientation="-" count="2" sizes="0.5;0.5">
     <DockArea name="Bend and its setpoint (rad)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="-1" top="1"/>
       <limitY/>
       <curve name="continuum/bend[0]" color="#0072b2"/>
       <curve name="continuum/setpoint_bend[0]" color="#d55e00"/>
       <curve name="continuum/bend[1]" color="#009e73"/>
       <curve name="continuum/setpoint_bend[1]" color="#cc79a7"/>
      </plot>
     </DockArea>
     <DockArea name="Tensions (N)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="0" top="10"/>
       <limitY/>
       <curve name="continuum/command/tension_n[0]" color="#0072b2"/>
       <curve name="continuum/command/tension_n[1]" color="#d55e00"/>
       <curve name="continuum/command/tension_n[2]" color="#009e73"/>
      </plot>
     </DockArea>
    </DockSplitter>
   </Container>
  </Tab>
  <Tab containers="1" tab_name="Following">
   <Container>
    <DockSplitter orientation="-" count="3" sizes="0.333333;0.333333;0.333333">
     <DockArea name="Compensation (m)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="-0.02" top="0.02"/>
       <limitY/>
       <curve name="arm/compensation_m[0]" color="#0072b2"/>
       <curve name="arm/compensation_m[1]" color="#d55e00"/>
       <curve name="arm/compensation_m[2]" color="#009e73"/>
      </plot>
     </DockArea>
     <DockArea name="Operator (m)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="-0.02" top="0.02"/>
       <limitY/>
       <curve name="arm/operator_m[0]" color="#0072b2"/>
       <curve name="arm/operator_m[1]" color="#d55e00"/>
       <curve name="arm/operator_m[2]" color="#009e73"/>
      </plot>
     </DockArea>
     <DockArea name="Latency (s)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="0" top="0.2"/>
       <limitY/>
       <curve name="arm/latency_s" color="#0072b2"/>
      </plot>
     </DockArea>
    </DockSplitter>
   </Container>
  </Tab>
  <Tab containers="1" tab_name="Health">
   <Container>
    <DockSplitter orientation="-" count="3" sizes="0.333333;0.333333;0.333333">
     <DockArea name="Lateness, p99 (µs)">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="0" top="500"/>
       <limitY/>
       <curve name="status/loops/continuum/lateness_us/p99" color="#0072b2"/>
       <curve name="status/loops/arm/lateness_us/p99" color="#d55e00"/>
      </plot>
     </DockArea>
     <DockArea name="Missed ticks">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="0" top="10"/>
       <limitY/>
       <curve name="status/loops/continuum/missed" color="#0072b2"/>
       <curve name="status/loops/arm/missed" color="#d55e00"/>
      </plot>
     </DockArea>
     <DockArea name="State: 0 DISABLED, 1 PAUSED, 2 ENABLED, 3 FAULT">
      <plot mode="TimeSeries" style="Lines" flip_x="false" flip_y="false">
       <range left="0" right="10" bottom="-0.5" top="3.5"/>
       <limitY/>
       <curve name="status/robots/continuum/state_code" color="#0072b2"/>
       <curve name="status/robots/arm/state_code" color="#d55e00"/>
       <curve name="status/robots/tissue/state_code" color="#009e73"/>
      </plot>
     </DockArea>
    </DockSplitter>
   </Container>
  </Tab>
  <currentTabIndex index="0"/>
 </tabbed_widget>
 <use_relative_time_offset enabled="1"/>
</root>
